/* Small blocks, kept for reuse while pools are busy. */
#include "os/job_cache.h"

#include "os/sync.h"
#include "os/thread.h"

#include <stdalign.h>
#include <stdlib.h>

#define SHELVES 16
#define CLASSES ((COVEY__LARGEST_CACHED_JOB + 7) / 16 + 1)
/* A thread that finds its pile empty looks at the others' once in this many times. */
#define MISSES_PER_SEARCH 64

/* A block that is reused would hide a use after free from the sanitizer. */
#ifdef __has_feature
#define UNDER_ASAN __has_feature(address_sanitizer)
#elif defined(__SANITIZE_ADDRESS__)
#define UNDER_ASAN 1
#else
#define UNDER_ASAN 0
#endif

struct spare {
    struct spare *next;
};

struct pile {
    struct spare *top;
    size_t count;
    size_t unneeded; /* the lowest `count` since the last trim */
};

/*
 * Each thread keeps to one shelf. Whoever finds a shelf `taken` goes to malloc() instead, which
 * also makes it harmless for a fork to copy one in that state.
 */
struct shelf {
    alignas(COVEY__LINE) atomic_bool taken; /* guards the rest */
    unsigned misses;
    struct pile piles[CLASSES];
};

static struct shelf shelves[SHELVES];

static alignas(COVEY__LINE) atomic_int demand;

enum {
    NONE,   /* nothing is kept, and no trim is due */
    FADING, /* no block has been asked for since the last trim */
    LIVELY
};

/* Acquire pairs with the release in leave(). */
static bool enter(struct shelf *shelf)
{
    return !atomic_exchange_explicit(&shelf->taken, true, memory_order_acquire);
}

static void leave(struct shelf *shelf)
{
    atomic_store_explicit(&shelf->taken, false, memory_order_release);
}

static struct shelf *own_shelf(void)
{
    return &shelves[covey__thread_number() % SHELVES];
}

/* Where one thread submits and another frees, the blocks come back a pile at a time. */
static void take_others_pile(struct pile *own, uint8_t size_class)
{
    for (int i = 0; i < SHELVES && !own->top; i++) {
        if (enter(&shelves[i])) {
            *own = shelves[i].piles[size_class];
            shelves[i].piles[size_class] = (struct pile){0};
            leave(&shelves[i]);
        }
    }
}

void *covey__job_cache_get(uint8_t size_class)
{
    if (atomic_load(&demand) != LIVELY)
        atomic_store(&demand, LIVELY);
    struct shelf *shelf = own_shelf();
    struct spare *spare = NULL;
    if (enter(shelf)) {
        struct pile *pile = &shelf->piles[size_class];
        if (!pile->top && ++shelf->misses % MISSES_PER_SEARCH == 0)
            take_others_pile(pile, size_class);
        if ((spare = pile->top)) {
            pile->top = spare->next;
            if (--pile->count < pile->unneeded)
                pile->unneeded = pile->count;
            for (size_t offset = 0; pile->top && offset < (size_t)size_class * 16; offset += 64)
                covey__prefetch((char *)pile->top + offset);
        }
        leave(shelf);
    }
    /* glibc's blocks are 8 bytes past a multiple of 16, so this size wastes none. */
    return spare ? spare : malloc((size_t)size_class * 16 + 8);
}

/* `demand` is read on the shelf, so a trim that ends it either finds this block or stops it. */
void covey__job_cache_put(void *block, uint8_t size_class)
{
    struct shelf *shelf = own_shelf();
    if (!UNDER_ASAN && size_class != 0 && enter(shelf)) {
        if (atomic_load(&demand) != NONE) {
            struct pile *pile = &shelf->piles[size_class];
            struct spare *spare = block;
            spare->next = pile->top;
            pile->top = spare;
            pile->count++;
            block = NULL;
        }
        leave(shelf);
    }
    if (block)
        free(block);
}

bool covey__job_cache_in_use(void)
{
    return atomic_load(&demand) != NONE;
}

static void trim_pile(struct pile *pile, bool all)
{
    for (size_t surplus = all ? pile->count : pile->unneeded; surplus > 0; surplus--) {
        struct spare *spare = pile->top;
        pile->top = spare->next;
        pile->count--;
        free(spare);
    }
    pile->unneeded = pile->count;
}

/* A shelf is taken for nanoseconds, unless by another trim or a thread that was preempted. */
static bool enter_patiently(struct shelf *shelf)
{
    for (struct covey__spin spin = {0}; !enter(shelf);) {
        if (!covey__spin(&spin))
            return false;
    }
    return true;
}

void covey__job_cache_trim(bool all)
{
    int lively = LIVELY;
    if (all || !atomic_compare_exchange_strong(&demand, &lively, FADING)) {
        all = true;
        atomic_store(&demand, NONE);
    }
    for (int i = 0; i < SHELVES; i++) {
        if (enter_patiently(&shelves[i])) {
            for (int size_class = 0; size_class < CLASSES; size_class++)
                trim_pile(&shelves[i].piles[size_class], all);
            leave(&shelves[i]);
        }
    }
}
