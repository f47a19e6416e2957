/* The owner's allocator for the memory that workers read. */
#include "process/arena.h"

#include "os/descriptor.h"

#include <stdlib.h>
#include <string.h>

#define SMALLEST_CLASS 8
#define SMALLEST_SEGMENT ((uint64_t)256 << 10)
#define SMALLEST_PAGE 4096

int covey__arena_open(struct covey__arena *arena)
{
    arena->file_size = covey__round_up(sizeof *arena->header, COVEY__PAGE);
    arena->fd = covey__memfd_new("covey-arena", arena->file_size);
    if (arena->fd < 0)
        return arena->fd;
    return covey__map((void **)&arena->header, arena->fd, 0, sizeof *arena->header,
                      COVEY__WRITABLE);
}

void covey__arena_close(struct covey__arena *arena)
{
    for (unsigned i = 0; i < arena->segments; i++)
        covey__unmap(arena->bases[i], (size_t)arena->header->segments[i].size);
    for (int i = 0; i < COVEY__SIZE_CLASSES; i++)
        free(arena->classes[i].places);
    covey__unmap(arena->header, sizeof *arena->header);
    /* A forked child of the host may have the file open for a long time yet. */
    if (arena->fd >= 0)
        covey__memfd_discard(arena->fd, 0, arena->file_size);
    covey__close(&arena->fd);
}

static int class_of(size_t size)
{
    int bits = 64 - __builtin_clzll(sizeof(struct covey__block) + (unsigned long long)size - 1);
    return bits < SMALLEST_CLASS ? SMALLEST_CLASS : bits;
}

static uint64_t file_offset(const struct covey__arena *arena, uint64_t place)
{
    return arena->header->segments[covey__place_segment(place)].offset + covey__place_offset(place);
}

static int add_segment(struct covey__arena *arena, uint64_t size)
{
    if (arena->segments == COVEY__SEGMENTS)
        return covey__system_error(ENOMEM, "grow shared memory");
    void *base = NULL;
    int status = covey__memfd_grow(arena->fd, arena->file_size + size);
    if (status == COVEY_OK)
        status = covey__map(&base, arena->fd, arena->file_size, (size_t)size, COVEY__WRITABLE);
    if (status != COVEY_OK)
        return status;
    arena->header->segments[arena->segments] = (struct covey__span){arena->file_size, size};
    arena->bases[arena->segments++] = base;
    arena->file_size += size;
    arena->used = 0;
    return COVEY_OK;
}

/* Segments double, so that there are few; near a limit, each is only as large as it must be. */
static int carve(struct covey__arena *arena, uint64_t size, uint64_t *place)
{
    uint64_t unit = size < COVEY__PAGE ? size : COVEY__PAGE;
    arena->used = (arena->used + unit - 1) / unit * unit;
    if (arena->segments == 0 ||
        arena->used + size > arena->header->segments[arena->segments - 1].size) {
        uint64_t least = size > SMALLEST_SEGMENT ? size : SMALLEST_SEGMENT;
        if (arena->file_size <= least || add_segment(arena, arena->file_size) != COVEY_OK) {
            int status = add_segment(arena, least);
            if (status != COVEY_OK)
                return status;
        }
    }
    *place = covey__place(arena->segments - 1, arena->used);
    arena->used += size;
    return COVEY_OK;
}

static int make_block(struct covey__arena *arena, int bits, uint64_t *place)
{
    struct covey__size_class *class = &arena->classes[bits];
    if (class->made == class->room) {
        size_t room = class->room ? 2 * class->room : 16;
        uint64_t *places = realloc(class->places, room * sizeof *places);
        if (!places)
            return covey__system_error(ENOMEM, "grow shared memory");
        class->places = places;
        class->room = room;
    }
    int status = carve(arena, UINT64_C(1) << bits, place);
    class->made += status == COVEY_OK;
    return status;
}

/* Returns whether the block still has its pages. */
static bool reuse_block(struct covey__size_class *class, uint64_t *place)
{
    *place = class->places[--class->count];
    if (class->low > class->count)
        class->low = class->count;
    if (class->cold <= class->count)
        return true;
    class->cold = class->count;
    return false;
}

int covey__arena_store(struct covey__arena *arena, struct covey__blob *blob)
{
    int bits = class_of(blob->size);
    if (bits >= COVEY__SIZE_CLASSES)
        return covey__error(COVEY_ETOOBIG, "%zu bytes are more than a pool can share", blob->size);
    int status = COVEY_OK;
    bool warm = false;
    covey__lock(&arena->lock);
    if (arena->classes[bits].count > 0)
        warm = reuse_block(&arena->classes[bits], &blob->place);
    else
        status = make_block(arena, bits, &blob->place);
    uint64_t serial = ++arena->serial;
    covey__unlock(&arena->lock);
    if (status != COVEY_OK)
        return status;

    if (!warm && blob->size >= COVEY__PAGE)
        status = covey__memfd_commit(arena->fd, file_offset(arena, blob->place),
                                     sizeof(struct covey__block) + blob->size);
    if (status != COVEY_OK) {
        covey__arena_discard(arena, blob);
        return status;
    }
    struct covey__block *block = (void *)(arena->bases[covey__place_segment(blob->place)] +
                                          covey__place_offset(blob->place));
    block->size = blob->size;
    block->serial = serial;
    blob->data = block->data;
    return COVEY_OK;
}

void covey__arena_discard(struct covey__arena *arena, const struct covey__blob *blob)
{
    struct covey__size_class *class = &arena->classes[class_of(blob->size)];
    covey__lock(&arena->lock);
    class->places[class->count++] = blob->place;
    covey__unlock(&arena->lock);
}

int covey__arena_keep(struct covey__arena *arena, const void *data, size_t size, uint64_t *place)
{
    struct covey__blob blob = {.size = size};
    int status = covey__arena_store(arena, &blob);
    if (status == COVEY_OK && size > 0)
        memcpy(blob.data, data, size);
    *place = blob.place;
    return status;
}

static int compare_places(const void *one, const void *other)
{
    uint64_t left = *(const uint64_t *)one;
    uint64_t right = *(const uint64_t *)other;
    return (left > right) - (left < right);
}

/* Small blocks share pages, so they go back in runs of neighbours. */
static void discard_pages(struct covey__arena *arena, uint64_t *places, size_t count, uint64_t size)
{
    qsort(places, count, sizeof *places, compare_places);
    for (size_t first = 0, next; first < count; first = next) {
        for (next = first + 1; next < count && places[next] == places[next - 1] + size;)
            next++;
        if ((next - first) * size >= SMALLEST_PAGE)
            covey__memfd_discard(arena->fd, file_offset(arena, places[first]),
                                 (next - first) * size);
    }
}

void covey__arena_trim(struct covey__arena *arena)
{
    covey__lock(&arena->lock);
    for (int bits = SMALLEST_CLASS; bits < COVEY__SIZE_CLASSES; bits++) {
        struct covey__size_class *class = &arena->classes[bits];
        if (class->low > class->cold) {
            /* Earlier ones may complete a run, and are worth sorting again if they are few. */
            size_t first = class->cold / 8 <= class->low - class->cold ? 0 : class->cold;
            discard_pages(arena, class->places + first, class->low - first, UINT64_C(1) << bits);
            class->cold = class->low;
        }
        class->low = class->count;
    }
    covey__unlock(&arena->lock);
}

bool covey__arena_is_warm(struct covey__arena *arena)
{
    bool warm = false;
    covey__lock(&arena->lock);
    for (int bits = SMALLEST_CLASS; bits < COVEY__SIZE_CLASSES; bits++)
        warm |= arena->classes[bits].count > arena->classes[bits].cold;
    covey__unlock(&arena->lock);
    return warm;
}
