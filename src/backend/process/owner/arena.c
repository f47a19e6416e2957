/* The owner's allocator for the memory that workers read. */
#include "backend/process/owner/arena.h"

#include "linux/descriptor.h"

#include <stdlib.h>
#include <string.h>

#define SMALLEST_CLASS 8
#define SMALLEST_SEGMENT ((uint64_t)256 << 10)
#define SMALLEST_PAGE 4096
#define SMALL_BLOCKS_SIZE ((size_t)32 << 10)
/* A merge sorts all the ranges, so it waits for one discard for every so many of them. */
#define RANGES_PER_DISCARD 64

static uint64_t header_size(void)
{
    return covey__round_up(sizeof(struct covey__arena_header), COVEY__PAGE);
}

int covey__arena_open(struct covey__arena *arena)
{
    arena->file_size = arena->kept_end = header_size();
    arena->fd = covey__memfd_new("covey-arena", arena->file_size);
    if (arena->fd < 0)
        return arena->fd;
    int status = covey__memfd_commit(arena->fd, 0, sizeof *arena->header);
    if (status != COVEY_OK)
        return status;
    return covey__map((void **)&arena->header, arena->fd, 0, sizeof *arena->header,
                      COVEY__WRITABLE);
}

void covey__arena_close(struct covey__arena *arena)
{
    for (unsigned i = 0; i < arena->segments; i++)
        covey__unmap(arena->bases[i], (size_t)arena->header->segments[i].size);
    for (int i = 0; i < COVEY__SIZE_CLASSES; i++)
        free(arena->classes[i].ids);
    free(arena->ranges.spans);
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

static uint64_t file_offset(const struct covey__arena *arena, uint64_t id)
{
    return arena->header->segments[covey__block_segment(id)].offset + covey__block_offset(id);
}

static struct covey__block *block_at(const struct covey__arena *arena, uint64_t id)
{
    return (void *)(arena->bases[covey__block_segment(id)] + covey__block_offset(id));
}

static int compare_numbers(const void *one, const void *other)
{
    uint64_t left = *(const uint64_t *)one;
    uint64_t right = *(const uint64_t *)other;
    return (left > right) - (left < right);
}

/* Small blocks share pages, so they go back in groups of neighbours. */
static void discard_pages(struct covey__arena *arena, uint64_t *ids, size_t count, uint64_t size)
{
    arena->committed_page = 0;
    qsort(ids, count, sizeof *ids, compare_numbers);
    for (size_t first = 0, next; first < count; first = next) {
        for (next = first + 1; next < count && ids[next] == ids[next - 1] + size;)
            next++;
        if ((next - first) * size >= SMALLEST_PAGE)
            covey__memfd_discard(arena->fd, file_offset(arena, ids[first]), (next - first) * size);
    }
}

/* Makes room for `more` ranges. */
static int reserve_ranges(struct covey__free_ranges *ranges, size_t more)
{
    if (ranges->count + more <= ranges->room)
        return COVEY_OK;
    size_t room = 2 * ranges->count + more;
    struct covey__span *spans = realloc(ranges->spans, room * sizeof *spans);
    if (!spans)
        return covey__system_error(ENOMEM, "grow shared memory");
    ranges->spans = spans;
    ranges->room = room;
    return COVEY_OK;
}

static void add_range(struct covey__free_ranges *ranges, uint64_t offset, uint64_t size)
{
    if (size == 0)
        return;
    ranges->spans[ranges->count++] = (struct covey__span){offset, size};
    if (ranges->longest < size)
        ranges->longest = size;
}

static struct covey__span last_segment(const struct covey__arena *arena)
{
    return arena->segments > 0 ? arena->header->segments[arena->segments - 1]
                               : (struct covey__span){0};
}

/* Leaves the last segment unused up to `used`. There must be room for a range. */
static void skip_to(struct covey__arena *arena, uint64_t used)
{
    add_range(&arena->ranges, last_segment(arena).offset + arena->used, used - arena->used);
    arena->used = used;
}

/* Makes the file `end` bytes long, and maps it from `offset` on. There must be room for a range. */
static int add_segment(struct covey__arena *arena, uint64_t offset, uint64_t end)
{
    if (arena->segments == COVEY__SEGMENTS)
        return covey__system_error(ENOMEM, "grow shared memory");
    void *base = NULL;
    int status = covey__memfd_grow(arena->fd, end);
    if (status == COVEY_OK)
        status = covey__map(&base, arena->fd, offset, (size_t)(end - offset), COVEY__WRITABLE);
    if (status != COVEY_OK)
        return status;
    skip_to(arena, last_segment(arena).size);
    arena->header->segments[arena->segments] = (struct covey__span){offset, end - offset};
    arena->bases[arena->segments++] = base;
    arena->used = arena->file_size - offset;
    arena->file_size = end;
    return COVEY_OK;
}

static int compare_ranges(const void *one, const void *other)
{
    return compare_numbers(&((const struct covey__span *)one)->offset,
                           &((const struct covey__span *)other)->offset);
}

static void join_neighbours(struct covey__free_ranges *ranges)
{
    qsort(ranges->spans, ranges->count, sizeof *ranges->spans, compare_ranges);
    size_t count = ranges->count;
    *ranges = (struct covey__free_ranges){.spans = ranges->spans, .room = ranges->room};
    for (size_t i = 0; i < count;) {
        struct covey__span joined = ranges->spans[i++];
        while (i < count && ranges->spans[i].offset == joined.offset + joined.size)
            joined.size += ranges->spans[i++].size;
        add_range(ranges, joined.offset, joined.size);
    }
}

/* Turns every free block into a range. */
static int merge_free_blocks(struct covey__arena *arena)
{
    size_t blocks = 0;
    for (int bits = SMALLEST_CLASS; bits < COVEY__SIZE_CLASSES; bits++)
        blocks += arena->classes[bits].count;
    int status = reserve_ranges(&arena->ranges, blocks);
    if (status != COVEY_OK)
        return status;
    for (int bits = SMALLEST_CLASS; bits < COVEY__SIZE_CLASSES; bits++) {
        struct covey__size_class *class = &arena->classes[bits];
        uint64_t size = UINT64_C(1) << bits;
        if (class->count > class->cold)
            discard_pages(arena, class->ids + class->cold, class->count - class->cold, size);
        for (size_t i = 0; i < class->count; i++)
            add_range(&arena->ranges, file_offset(arena, class->ids[i]), size);
        class->made -= class->count;
        class->count = class->cold = class->low = 0;
    }
    join_neighbours(&arena->ranges);
    return COVEY_OK;
}

/* Cuts a block from the next range that is long enough. The last segment maps the whole file. */
static bool cut_from_range(struct covey__arena *arena, uint64_t size, uint64_t *id)
{
    struct covey__free_ranges *ranges = &arena->ranges;
    if (ranges->longest < size)
        return false;
    for (size_t tried = 0; tried < ranges->count; tried++) {
        struct covey__span *range = &ranges->spans[ranges->next];
        if (range->size >= size) {
            *id = covey__block_id(arena->segments - 1, range->offset - header_size());
            range->offset += size;
            range->size -= size;
            return true;
        }
        ranges->next = (ranges->next + 1) % ranges->count;
    }
    ranges->longest = size - 1;
    return false;
}

/* For a file that may be no longer than `end`. There must be room for two ranges. */
static int carve_at_limit(struct covey__arena *arena, uint64_t size, uint64_t end, uint64_t *id)
{
    struct covey__span last = last_segment(arena);
    bool maps_all = last.offset == header_size() && last.offset + last.size == end;
    if (size > end - header_size())
        return covey__system_error(EFBIG, "grow shared memory");
    int status = maps_all ? COVEY_OK : add_segment(arena, header_size(), end);
    if (status != COVEY_OK)
        return status;
    skip_to(arena, last_segment(arena).size);
    if (cut_from_range(arena, size, id))
        return COVEY_OK;
    if (!maps_all || arena->blobs == 0 ||
        arena->ranges.discards >= arena->ranges.count / RANGES_PER_DISCARD)
        status = merge_free_blocks(arena);
    if (status != COVEY_OK || cut_from_range(arena, size, id))
        return status;
    status = covey__system_error(EFBIG, "grow shared memory");
    return size <= end - arena->kept_end ? COVEY__EFULL : status;
}

/* Segments double, so that there are few; where memory is short, one is as large as it must be. */
static int carve(struct covey__arena *arena, uint64_t size, uint64_t *id)
{
    int status = reserve_ranges(&arena->ranges, 2);
    if (status != COVEY_OK)
        return status;
    uint64_t unit = size < COVEY__PAGE ? size : COVEY__PAGE;
    uint64_t start = (arena->used + unit - 1) / unit * unit;
    if (start + size <= last_segment(arena).size) {
        skip_to(arena, start);
    } else {
        uint64_t end = arena->file_size;
        uint64_t least = size > SMALLEST_SEGMENT ? size : SMALLEST_SEGMENT;
        uint64_t limit = covey__file_size_limit() / COVEY__PAGE * COVEY__PAGE;
        if (end + (end > least ? end : least) > limit)
            return carve_at_limit(arena, size, limit > end ? limit : end, id);
        if (end <= least || add_segment(arena, end, 2 * end) != COVEY_OK)
            status = add_segment(arena, end, end + least);
        if (status != COVEY_OK)
            return status;
    }
    *id = covey__block_id(arena->segments - 1, arena->used);
    arena->used += size;
    return COVEY_OK;
}

static int make_block(struct covey__arena *arena, int bits, uint64_t *id)
{
    struct covey__size_class *class = &arena->classes[bits];
    if (class->made == class->room) {
        size_t room = class->room ? 2 * class->room : 16;
        uint64_t *ids = realloc(class->ids, room * sizeof *ids);
        if (!ids)
            return covey__system_error(ENOMEM, "grow shared memory");
        class->ids = ids;
        class->room = room;
    }
    int status = carve(arena, UINT64_C(1) << bits, id);
    class->made += status == COVEY_OK;
    return status;
}

/* Returns whether the block still has its pages. */
static bool reuse_block(struct covey__size_class *class, uint64_t *id)
{
    *id = class->ids[--class->count];
    if (class->low > class->count)
        class->low = class->count;
    if (class->cold <= class->count)
        return true;
    class->cold = class->count;
    return false;
}

/* The page after the last one that a block needs for `size` bytes. */
static uint64_t end_page(const struct covey__arena *arena, uint64_t id, uint64_t size)
{
    uint64_t end = file_offset(arena, id) + sizeof(struct covey__block) + size;
    return (end + SMALLEST_PAGE - 1) / SMALLEST_PAGE;
}

/* A warm block has the pages that its last blob needed. */
static uint64_t first_missing_page(const struct covey__arena *arena, uint64_t id, bool warm)
{
    if (warm)
        return end_page(arena, id, block_at(arena, id)->size);
    uint64_t page = file_offset(arena, id) / SMALLEST_PAGE;
    return page + (page == arena->committed_page);
}

static int commit_pages(const struct covey__arena *arena, uint64_t first, uint64_t end)
{
    if (first >= end)
        return COVEY_OK;
    return covey__memfd_commit(arena->fd, first * SMALLEST_PAGE, (end - first) * SMALLEST_PAGE);
}

/* Frees a block that could not get its pages, as a cold one. */
static void give_up_block(struct covey__arena *arena, int bits, uint64_t id)
{
    struct covey__size_class *class = &arena->classes[bits];
    covey__lock(&arena->lock);
    discard_pages(arena, &id, 1, UINT64_C(1) << bits);
    class->ids[class->count++] = class->ids[class->cold];
    class->ids[class->cold++] = id;
    arena->blobs--;
    covey__unlock(&arena->lock);
}

int covey__arena_store(struct covey__arena *arena, struct covey__blob *blob)
{
    int bits = class_of(blob->size);
    if (bits >= COVEY__SIZE_CLASSES)
        return covey__error(COVEY_ETOOBIG, "%zu bytes are more than a pool can share", blob->size);
    bool small = UINT64_C(1) << bits <= SMALLEST_PAGE;
    int status = COVEY_OK;
    bool warm = false;
    covey__lock(&arena->lock);
    if (arena->classes[bits].count > 0)
        warm = reuse_block(&arena->classes[bits], &blob->id);
    else
        status = make_block(arena, bits, &blob->id);
    uint64_t serial = ++arena->serial;
    if (status != COVEY_OK) {
        covey__unlock(&arena->lock);
        return status;
    }
    arena->blobs++;
    uint64_t first = first_missing_page(arena, blob->id, warm);
    uint64_t end = end_page(arena, blob->id, blob->size);
    /* Small blocks share pages, so one system call under the lock serves several of them. */
    if (small && first < end) {
        status = commit_pages(arena, first, end);
        arena->committed_page = status == COVEY_OK ? end - 1 : 0;
    }
    covey__unlock(&arena->lock);
    if (!small)
        status = commit_pages(arena, first, end);
    if (status != COVEY_OK) {
        give_up_block(arena, bits, blob->id);
        return status;
    }
    struct covey__block *block = block_at(arena, blob->id);
    block->size = blob->size;
    block->serial = serial;
    blob->data = block->data;
    return COVEY_OK;
}

void covey__arena_discard(struct covey__arena *arena, const struct covey__blob *blob)
{
    struct covey__size_class *class = &arena->classes[class_of(blob->size)];
    covey__lock(&arena->lock);
    class->ids[class->count++] = blob->id;
    arena->blobs--;
    arena->ranges.discards++;
    covey__unlock(&arena->lock);
}

/* Takes a block that will never be freed. Called with the lock held. */
static int carve_for_good(struct covey__arena *arena, uint64_t size, uint64_t *id)
{
    int status = carve(arena, size, id);
    if (status == COVEY_OK && arena->kept_end < file_offset(arena, *id) + size)
        arena->kept_end = file_offset(arena, *id) + size;
    return status == COVEY__EFULL ? COVEY_ESYSTEM : status;
}

static int carve_small_for_good(struct covey__arena *arena, size_t size, uint64_t *id)
{
    if (arena->small_blocks_left < size) {
        int status = carve_for_good(arena, SMALL_BLOCKS_SIZE, &arena->small_blocks_id);
        if (status != COVEY_OK)
            return status;
        arena->small_blocks_left = SMALL_BLOCKS_SIZE;
    }
    *id = arena->small_blocks_id + SMALL_BLOCKS_SIZE - arena->small_blocks_left;
    arena->small_blocks_left -= size;
    return COVEY_OK;
}

int covey__arena_keep(struct covey__arena *arena, const void *data, size_t size, uint64_t *id)
{
    size_t length = covey__round_up(sizeof(struct covey__block) + size, 64);
    covey__lock(&arena->lock);
    int status = length <= SMALL_BLOCKS_SIZE
                     ? carve_small_for_good(arena, length, id)
                     : carve_for_good(arena, UINT64_C(1) << class_of(size), id);
    covey__unlock(&arena->lock);
    if (status == COVEY_OK)
        status = covey__memfd_commit(arena->fd, file_offset(arena, *id), length);
    if (status != COVEY_OK)
        return status;
    struct covey__block *block = block_at(arena, *id);
    block->size = size;
    if (size > 0)
        memcpy(block->data, data, size);
    return COVEY_OK;
}

void covey__arena_trim(struct covey__arena *arena)
{
    covey__lock(&arena->lock);
    for (int bits = SMALLEST_CLASS; bits < COVEY__SIZE_CLASSES; bits++) {
        struct covey__size_class *class = &arena->classes[bits];
        if (class->low > class->cold) {
            /* Earlier ones may complete a page, and are worth sorting again if they are few. */
            size_t first = class->cold / 8 <= class->low - class->cold ? 0 : class->cold;
            discard_pages(arena, class->ids + first, class->low - first, UINT64_C(1) << bits);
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
