/*
 * Measures every file of a folder in a pool, checks that against a serial run, and crashes a task.
 */
#include "demo.h"

#include "measure.h"

#include <ctype.h>
#include <err.h>
#include <fts.h>
#include <inttypes.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

struct file {
    char *path;
    struct measure measure; /* from the serial run, as is `error` */
    int error;
};

struct folder {
    struct file *files;
    size_t count;
    size_t submitted;
    size_t unlisted; /* entries that could not be looked into */
};

static void check(int status)
{
    if (status != COVEY_OK)
        errx(1, "%s", covey_last_error());
}

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* A name may hold anything, even commands to the terminal. */
static void complain(const char *path, const char *why)
{
    fputs("  ", stdout);
    for (; *path; path++)
        putchar(iscntrl((unsigned char)*path) ? '?' : *path);
    printf(": %s\n", why);
}

static void add_file(struct folder *folder, const char *path)
{
    if ((folder->count & (folder->count - 1)) == 0) {
        folder->files = reallocarray(folder->files, 2 * folder->count + 1, sizeof *folder->files);
        if (!folder->files)
            err(1, "cannot list the files");
    }
    struct file *file = &folder->files[folder->count++];
    *file = (struct file){.path = strdup(path)};
    if (!file->path)
        err(1, "cannot list the files");
    /* Both timed runs then find the file in the cache. */
    measure_file(path, NULL);
}

/* Takes the regular files, and follows no link but the top one. */
static struct folder list_folder(char *top)
{
    struct folder folder = {0};
    FTS *walk = fts_open((char *[]){top, NULL}, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
    if (!walk)
        err(1, "%s", top);
    for (const FTSENT *entry; (entry = fts_read(walk));) {
        bool failed =
            entry->fts_info == FTS_DNR || entry->fts_info == FTS_NS || entry->fts_info == FTS_ERR;
        if (failed && entry->fts_level == FTS_ROOTLEVEL)
            errx(1, "%s: %s", top, strerror(entry->fts_errno));
        folder.unlisted += failed;
        if (failed)
            complain(entry->fts_path, strerror(entry->fts_errno));
        if (entry->fts_info == FTS_F)
            add_file(&folder, entry->fts_path);
    }
    fts_close(walk);
    return folder;
}

static void show_progress(const char *run, size_t done, size_t count)
{
    if (done == count || (done % (count / 25 + 1) == 0 && isatty(STDOUT_FILENO))) {
        printf("\r%-7s %zu of %zu files", run, done, count);
        fflush(stdout);
    }
}

static double run_serially(struct folder *folder)
{
    double start = seconds();
    for (size_t i = 0; i < folder->count; i++) {
        struct file *file = &folder->files[i];
        show_progress("serial:", i, folder->count);
        file->error = measure_file(file->path, &file->measure);
    }
    show_progress("serial:", folder->count, folder->count);
    return seconds() - start;
}

/* The task: a path in, a struct measure out. */
static int measure_task(covey_task *task, const void *path, size_t size)
{
    (void)size;
    struct measure measure = {0};
    int error = measure_file(path, &measure);
    if (error)
        return covey_fail(task, error, "%s", strerror(error));
    return covey_return(task, &measure, sizeof measure);
}

static int next_path(void *context, const void **item, size_t *size)
{
    struct folder *folder = context;
    if (folder->submitted == folder->count)
        return COVEY_EEND;
    *item = folder->files[folder->submitted++].path;
    *size = strlen(*item) + 1;
    return COVEY_OK;
}

static bool agrees(covey_future *future, const struct file *file)
{
    const void *measure;
    int status = covey_future_result(future, 0, &measure, NULL);
    if (status == COVEY_OK)
        return !file->error && memcmp(measure, &file->measure, sizeof file->measure) == 0;
    return status == COVEY_EFAILED && file->error;
}

static double run_in_pool(covey_pool *pool, struct folder *folder, size_t *agreed)
{
    double start = seconds();
    covey_map_options options = COVEY_MAP_OPTIONS_INIT;
    options.order = COVEY_AS_COMPLETED;
    covey_map *map;
    check(covey_map_generator(&map, pool, measure_task, next_path, folder, &options));
    for (size_t done = 0; done < folder->count; done++) {
        covey_future *future;
        size_t index;
        show_progress("pool:", done, folder->count);
        check(covey_map_next(map, COVEY_FOREVER, &future, &index));
        *agreed += agrees(future, &folder->files[index]);
        covey_future_free(future);
    }
    covey_map_free(map);
    show_progress("pool:", folder->count, folder->count);
    return seconds() - start;
}

static void print_answer(const struct folder *folder)
{
    struct measure total = {0};
    size_t unreadable = 0;
    for (const struct file *file = folder->files; file < folder->files + folder->count; file++) {
        if (file->error && unreadable++ < 5)
            complain(file->path, strerror(file->error));
        total.bytes += file->measure.bytes;
        total.packed_bits += file->measure.packed_bits;
    }
    printf("%" PRIu64 " bytes would pack into %" PRIu64 "; could not read: %zu.\n", total.bytes,
           (total.packed_bits + 7) / 8, unreadable + folder->unlisted);
}

static bool show_speed(covey_pool *pool, char *top)
{
    covey_pool_report report = COVEY_POOL_REPORT_INIT;
    check(covey_pool_stats(pool, &report));
    printf("How far would the files in %s compress?\n", top);
    struct folder folder = list_folder(top);
    if (folder.count == 0) {
        puts("There are none.");
        return true;
    }

    double serial = run_serially(&folder);
    printf(" in %.2f s\n", serial);
    size_t agreed = 0;
    double pooled = run_in_pool(pool, &folder, &agreed);
    printf(" in %.2f s\n", pooled);

    print_answer(&folder);
    printf("The runs agree on %zu of %zu files. Speed-up on %" PRIu64 " workers: %.2fx.\n", agreed,
           folder.count, report.workers, serial / pooled);
    for (size_t i = 0; i < folder.count; i++)
        free(folder.files[i].path);
    free(folder.files);
    return agreed == folder.count;
}

#define TASKS 100
#define UNLUCKY 13

static int fragile_task(covey_task *task, const void *arg, size_t size)
{
    if (*(const int *)arg == UNLUCKY) {
        prctl(PR_SET_DUMPABLE, 0); /* no core file */
        raise(SIGSEGV);
    }
    return covey_return(task, arg, size);
}

static bool show_crash(covey_pool *pool)
{
    printf("\nNow %d tasks, of which number %d crashes.\n", TASKS, UNLUCKY);
    covey_future *futures[TASKS];
    for (int i = 0; i < TASKS; i++)
        check(covey_submit(pool, fragile_task, &i, sizeof i, &futures[i]));
    int completed = 0;
    for (int i = 0; i < TASKS; i++) {
        const void *result;
        if (covey_future_result(futures[i], COVEY_FOREVER, &result, NULL) == COVEY_OK)
            completed += *(const int *)result == i;
        else
            printf("  task %d: %s\n", i, covey_future_message(futures[i]));
        covey_future_free(futures[i]);
    }
    printf("The other %d completed.\n", completed);
    return completed == TASKS - 1;
}

int demo_main(int argc, char **argv, covey_pool *pool)
{
    bool agreed = show_speed(pool, argc > 1 ? argv[1] : "/usr/include");
    bool survived = show_crash(pool);
    return agreed && survived ? 0 : 1;
}
