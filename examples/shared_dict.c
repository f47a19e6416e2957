/* The workers of a pool fill one dict: how many words of each length a text has. */
#include <covey/ipc.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct job {
    covey_locator counts;
    char line[80];
};

/* Adds one to a key's count, and tries again if another worker got in between. */
static int increment(covey_dict *counts, size_t key)
{
    int status;
    do {
        void *old;
        size_t size;
        status = covey_dict_get(counts, &key, sizeof key, &old, &size);
        if (status != COVEY_OK && status != COVEY_ENOTFOUND)
            break;
        long count = old ? *(long *)old + 1 : 1;
        status = covey_dict_compare_and_set(counts, &key, sizeof key, old,
                                            old ? size : COVEY_ABSENT, &count, sizeof count);
        free(old);
    } while (status == COVEY_ECHANGED);
    return status;
}

static int count_words(covey_task *task, const void *arg, size_t size)
{
    (void)size;
    const struct job *job = arg;
    covey_dict *counts;
    int status = covey_dict_open(&counts, &job->counts);
    for (const char *word = job->line; *word && status == COVEY_OK; word += strspn(word, " ")) {
        size_t length = strcspn(word, " ");
        status = increment(counts, length);
        word += length;
    }
    covey_dict_free(counts);
    return status == COVEY_OK ? 0 : covey_fail(task, status, "%s", covey_last_error());
}

static void check(int status)
{
    if (status != COVEY_OK) {
        fprintf(stderr, "%s\n", covey_last_error());
        exit(1);
    }
}

int main(void)
{
    covey_main();
    covey_pool *pool;
    covey_dict *counts;
    struct job job = {.line = "a covey is a small flock of birds that keep together"};
    check(covey_pool_new(&pool, NULL));
    check(covey_dict_new(&counts));
    check(covey_dict_locate(counts, &job.counts));
    for (int i = 0; i < 1000; i++)
        check(covey_submit(pool, count_words, &job, sizeof job, NULL));
    covey_pool_free(pool);

    covey_dict_item *items;
    size_t count;
    long words = 0;
    check(covey_dict_snapshot(counts, &items, &count));
    for (size_t i = 0; i < count; i++) {
        printf("length %zu: %ld\n", *(const size_t *)items[i].key, *(const long *)items[i].value);
        words += *(const long *)items[i].value;
    }
    printf("%ld words of %zu lengths\n", words, count);
    free(items);
    covey_dict_free(counts);
    return 0;
}
