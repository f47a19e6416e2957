/* An allocator inside a shared file, whose bookkeeping can be rebuilt after a death. */
#include "ipc/heap.h"

#include "base/kill_point.h"
#include "ipc/robust.h"

#include <string.h>

#define PAGE ((uint64_t)COVEY__PAGE)
#define START PAGE
#define ALIGNMENT 16
#define IN_USE 1u
/* How many chunks of about the right size are tried before a larger one is split. */
#define MOST_TRIES 8
/* Pages go back when the use has fallen by this much, and to a quarter of its peak. */
#define WORTH_RETURNING ((uint64_t)16 << 20)

/* A chunk's first bytes. In one that is in use, the user's bytes start at `next`. */
struct chunk {
    _Atomic uint64_t word; /* its size, and IN_USE */
    uint64_t before;       /* the size of the chunk before it, or 0 */
    uint64_t next;
    uint64_t previous;
};

#define OVERHEAD offsetof(struct chunk, next)

static struct chunk *chunk_at(const struct covey__heap *heap, uint64_t at)
{
    return covey__heap_at(heap, at);
}

static uint64_t size_at(const struct covey__heap *heap, uint64_t at)
{
    return atomic_load(&chunk_at(heap, at)->word) & ~(uint64_t)IN_USE;
}

static uint64_t end_of(const struct covey__heap *heap)
{
    return atomic_load(&heap->header->end);
}

static bool is_free(const struct covey__heap *heap, uint64_t at)
{
    return at < end_of(heap) && !(atomic_load(&chunk_at(heap, at)->word) & IN_USE);
}

static uint64_t round_up(uint64_t size, uint64_t unit)
{
    return (size + unit - 1) / unit * unit;
}

static int bin_of(uint64_t size)
{
    return COVEY__HEAP_BINS - 1 - __builtin_clzll(size);
}

/* Gives a chunk its size and state, and tells whatever follows it. */
static void set_chunk(struct covey__heap *heap, uint64_t at, uint64_t size, unsigned state)
{
    covey__commit(&chunk_at(heap, at)->word, size | state);
    COVEY__KILL_POINT("heap.shaped");
    if (at + size < end_of(heap))
        chunk_at(heap, at + size)->before = size;
    else
        heap->header->last = size;
}

static void add_to_bin(struct covey__heap *heap, uint64_t at)
{
    uint64_t *first = &heap->header->bins[bin_of(size_at(heap, at))];
    chunk_at(heap, at)->next = *first;
    chunk_at(heap, at)->previous = 0;
    if (*first)
        chunk_at(heap, *first)->previous = at;
    *first = at;
}

static void remove_from_bin(struct covey__heap *heap, uint64_t at)
{
    const struct chunk *chunk = chunk_at(heap, at);
    if (chunk->previous)
        chunk_at(heap, chunk->previous)->next = chunk->next;
    else
        heap->header->bins[bin_of(size_at(heap, at))] = chunk->next;
    COVEY__KILL_POINT("heap.delisting");
    if (chunk->next)
        chunk_at(heap, chunk->next)->previous = chunk->previous;
}

/* Makes one free chunk of an unlisted one and its free neighbours. Returns its offset. */
static uint64_t merge(struct covey__heap *heap, uint64_t at)
{
    uint64_t end = at + size_at(heap, at);
    if (is_free(heap, end)) {
        remove_from_bin(heap, end);
        end += size_at(heap, end);
    }
    uint64_t before = chunk_at(heap, at)->before;
    if (before > 0 && is_free(heap, at - before)) {
        at -= before;
        remove_from_bin(heap, at);
    }
    set_chunk(heap, at, end - at, 0);
    add_to_bin(heap, at);
    return at;
}

static uint64_t find_free(const struct covey__heap *heap, uint64_t size)
{
    for (int bin = bin_of(size); bin < COVEY__HEAP_BINS; bin++) {
        uint64_t at = heap->header->bins[bin];
        for (int tries = 0; at && tries < MOST_TRIES; tries++, at = chunk_at(heap, at)->next) {
            if (size_at(heap, at) >= size)
                return at;
        }
    }
    return 0;
}

/* Adds a free chunk of `size` bytes at least. Only its first page is given memory. */
static int extend(struct covey__heap *heap, uint64_t size, uint64_t *at)
{
    uint64_t start = end_of(heap);
    uint64_t end = start + round_up(size > start / 4 ? size : start / 4, PAGE);
    int status = covey__shared_file_grow(&heap->file, end);
    if (status == COVEY_OK)
        status = covey__shared_file_allocate(&heap->file, start, start + PAGE);
    if (status == COVEY_OK)
        status = covey__file_view_cover(&heap->view, &heap->file, end);
    if (status != COVEY_OK)
        return status;
    chunk_at(heap, start)->before = heap->header->last;
    set_chunk(heap, start, end - start, 0);
    covey__commit(&heap->header->end, end);
    COVEY__KILL_POINT("heap.extended");
    *at = merge(heap, start);
    return COVEY_OK;
}

/* The page with a chunk's first bytes always has memory; those after it may be holes. */
static int fill_holes(struct covey__heap *heap, uint64_t at, uint64_t size)
{
    uint64_t start = round_up(at + sizeof(struct chunk), PAGE);
    uint64_t end = round_up(at + size + sizeof(struct chunk), PAGE);
    if (end > end_of(heap))
        end = end_of(heap);
    return start < end ? covey__shared_file_allocate(&heap->file, start, end) : COVEY_OK;
}

void covey__heap_init(struct covey__heap *heap)
{
    atomic_init(&heap->header->end, START);
}

int covey__heap_cover(struct covey__heap *heap)
{
    return covey__file_view_cover(&heap->view, &heap->file, end_of(heap));
}

int covey__heap_allocate(struct covey__heap *heap, uint64_t size, uint64_t *offset)
{
    size = round_up(size < ALIGNMENT ? sizeof(struct chunk) : OVERHEAD + size, ALIGNMENT);
    uint64_t at = find_free(heap, size);
    int status = at ? COVEY_OK : extend(heap, size, &at);
    if (status == COVEY_OK)
        status = fill_holes(heap, at, size);
    if (status != COVEY_OK)
        return status;
    remove_from_bin(heap, at);
    uint64_t spare = size_at(heap, at) - size;
    if (spare >= sizeof(struct chunk)) {
        set_chunk(heap, at + size, spare, 0);
        add_to_bin(heap, at + size);
    } else {
        size += spare;
    }
    set_chunk(heap, at, size, IN_USE);
    struct covey__heap_header *header = heap->header;
    header->used += size;
    if (header->used > header->peak)
        header->peak = header->used;
    *offset = at + OVERHEAD;
    return COVEY_OK;
}

static void return_pages(struct covey__heap *heap)
{
    for (int bin = bin_of(PAGE); bin < COVEY__HEAP_BINS; bin++) {
        for (uint64_t at = heap->header->bins[bin]; at; at = chunk_at(heap, at)->next)
            covey__shared_file_discard(&heap->file, at + sizeof(struct chunk),
                                       at + size_at(heap, at));
    }
    heap->header->peak = heap->header->used;
}

void covey__heap_release(struct covey__heap *heap, uint64_t offset)
{
    struct covey__heap_header *header = heap->header;
    header->used -= size_at(heap, offset - OVERHEAD);
    merge(heap, offset - OVERHEAD);
    if (header->peak > header->used + WORTH_RETURNING && header->used < header->peak / 4)
        return_pages(heap);
}

void covey__heap_forget(struct covey__heap *heap)
{
    for (uint64_t at = START; at < end_of(heap); at += size_at(heap, at))
        set_chunk(heap, at, size_at(heap, at), 0);
}

void covey__heap_keep(struct covey__heap *heap, uint64_t offset)
{
    set_chunk(heap, offset - OVERHEAD, size_at(heap, offset - OVERHEAD), IN_USE);
}

void covey__heap_sweep(struct covey__heap *heap)
{
    memset(heap->header->bins, 0, sizeof heap->header->bins);
    heap->header->used = 0;
    for (uint64_t at = START; at < end_of(heap); at += size_at(heap, at)) {
        uint64_t end = at + size_at(heap, at);
        if (is_free(heap, at)) {
            while (is_free(heap, end))
                end += size_at(heap, end);
            set_chunk(heap, at, end - at, 0);
            add_to_bin(heap, at);
        } else {
            heap->header->used += end - at;
        }
    }
}
