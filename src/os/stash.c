/* Private buffers for arguments and results, with the large ones kept warm for reuse. */
#include "os/stash.h"

#include "os/memory.h"
#include "os/sync.h"

#include <stdalign.h>
#include <stdlib.h>
#include <sys/mman.h>

/* From here up, malloc() would go to the kernel for most buffers, or never give them back. */
#define LARGE ((size_t)128 << 10)
#define HUGE_PAGE ((size_t)2 << 20)
#define MOST_KEPT 16

/* What precedes every buffer. */
struct header {
    alignas(max_align_t) size_t mapped; /* the length of its mapping, or 0 if from malloc() */
    struct covey__stash *stash;         /* holds a reference; may be NULL */
};

struct covey__stash {
    atomic_size_t references; /* its owner, and each large buffer that is out */
    atomic_bool in_use;       /* written under `lock` */
    covey__mutex lock;        /* guards the rest */
    bool asked;               /* for a buffer, since the last trim */
    int count;
    int unneeded; /* so many of the first have lain here since the last trim */
    struct header *kept[MOST_KEPT];
};

struct covey__stash *covey__stash_new(void)
{
    struct covey__stash *stash = calloc(1, sizeof *stash);
    if (stash)
        atomic_init(&stash->references, 1);
    return stash;
}

static void release(struct covey__stash *stash)
{
    if (atomic_fetch_sub(&stash->references, 1) == 1)
        free(stash);
}

bool covey__stash_in_use(struct covey__stash *stash)
{
    return atomic_load(&stash->in_use);
}

static struct header *remove_kept(struct covey__stash *stash, int index)
{
    struct header *header = stash->kept[index];
    stash->unneeded -= index < stash->unneeded;
    stash->count--;
    for (int i = index; i < stash->count; i++)
        stash->kept[i] = stash->kept[i + 1];
    return header;
}

void covey__stash_trim(struct covey__stash *stash, bool all)
{
    covey__lock(&stash->lock);
    if (all || !stash->asked) {
        atomic_store(&stash->in_use, false);
        stash->unneeded = stash->count;
    }
    while (stash->unneeded > 0) {
        struct header *header = remove_kept(stash, 0);
        munmap(header, header->mapped);
    }
    stash->unneeded = stash->count;
    stash->asked = false;
    covey__unlock(&stash->lock);
}

void covey__stash_free(struct covey__stash *stash)
{
    if (stash) {
        covey__stash_trim(stash, true);
        release(stash);
    }
}

/* Takes the latest kept buffer that fits without wasting more than half of itself. */
static struct header *take(struct covey__stash *stash, size_t length)
{
    struct header *found = NULL;
    covey__lock(&stash->lock);
    atomic_store(&stash->in_use, true);
    stash->asked = true;
    for (int i = stash->count - 1; i >= 0 && !found; i--) {
        if (stash->kept[i]->mapped >= length && stash->kept[i]->mapped / 2 <= length)
            found = remove_kept(stash, i);
    }
    covey__unlock(&stash->lock);
    return found;
}

/* Keeps a buffer if it can. Returns the one to unmap: it, one that it displaces, or NULL. */
static struct header *keep(struct covey__stash *stash, struct header *header)
{
    covey__lock(&stash->lock);
    if (atomic_load(&stash->in_use)) {
        struct header *displaced = stash->count == MOST_KEPT ? remove_kept(stash, 0) : NULL;
        stash->kept[stash->count++] = header;
        header = displaced;
    }
    covey__unlock(&stash->lock);
    return header;
}

static struct header *map_new(size_t length)
{
    struct header *header =
        mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (header == MAP_FAILED)
        return NULL;
    if (length >= 2 * HUGE_PAGE)
        madvise(header, length, MADV_HUGEPAGE);
    header->mapped = length;
    return header;
}

void *covey__buffer_new(struct covey__stash *stash, size_t size)
{
    if (size > SIZE_MAX / 2)
        return NULL;
    if (size < LARGE) {
        struct header *header = malloc(sizeof *header + size);
        if (!header)
            return NULL;
        *header = (struct header){0};
        return header + 1;
    }
    size_t length = covey__round_up(sizeof(struct header) + size, COVEY__PAGE);
    struct header *header = stash ? take(stash, length) : NULL;
    if (!header)
        header = map_new(length);
    if (!header)
        return NULL;
    header->stash = stash;
    if (stash)
        atomic_fetch_add(&stash->references, 1);
    return header + 1;
}

void covey__buffer_free(void *buffer)
{
    if (!buffer)
        return;
    struct header *header = (struct header *)buffer - 1;
    if (header->mapped == 0) {
        free(header);
        return;
    }
    struct covey__stash *stash = header->stash;
    if (stash) {
        header = keep(stash, header);
        release(stash);
    }
    if (header)
        munmap(header, header->mapped);
}
