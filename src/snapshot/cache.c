/* Finding the large buffers that are sent again and again: see snapshot_cache.h. */
#include "snapshot/cache.h"

#include "snapshot/bulk.h"

#include <stdlib.h>
#include <string.h>

#define MOST_BUFFERS 1024
#define SAMPLED_WORDS 16
/* A call with so many new bytes gets snapshots at once, and so many such calls in a row do. */
#define VERY_LARGE ((size_t)16 << 20)
#define MOST_GUESSES 2
#define MOST_MISSES 6

struct covey__cached_buffer {
    const void *address; /* never followed */
    size_t size;
    uint64_t sample;
    uint64_t used_at;
    struct covey__snapshot *snapshot; /* or NULL */
    bool was_reused;
    uint8_t misses; /* snapshots in a row that were out of date before their second use */
    uint8_t skips;  /* so many more times it is copied, before the next snapshot is tried */
};

static uint64_t sample(const unsigned char *data, size_t size)
{
    /* An odd step keeps the words out of step with an array's rows. */
    size_t step = ((size / sizeof(uint64_t) - 2) / (SAMPLED_WORDS - 1) - 1) | 1;
    uint64_t hash = 0;
    for (size_t i = 0; i < SAMPLED_WORDS; i++) {
        uint64_t word;
        memcpy(&word, data + i * step * sizeof word, sizeof word);
        hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
        hash ^= hash >> 32;
    }
    return hash;
}

static void drop_snapshot(struct covey__snapshot_cache *cache, struct covey__cached_buffer *buffer)
{
    if (buffer->snapshot) {
        covey__snapshot_release(buffer->snapshot);
        buffer->snapshot = NULL;
        cache->snapshots--;
    }
}

static bool is_idle(const struct covey__cached_buffer *buffer)
{
    return buffer->snapshot && atomic_load(&buffer->snapshot->references) == 1;
}

static void limit_idle_memory(struct covey__snapshot_cache *cache)
{
    for (size_t limit = covey__snapshots_idle_budget();;) {
        struct covey__cached_buffer *oldest = NULL;
        size_t total = 0;
        for (size_t i = 0; i < cache->count; i++) {
            struct covey__cached_buffer *buffer = &cache->buffers[i];
            if (!is_idle(buffer))
                continue;
            total += buffer->size;
            if (!oldest || buffer->used_at < oldest->used_at)
                oldest = buffer;
        }
        if (!oldest || total <= limit)
            return;
        drop_snapshot(cache, oldest);
    }
}

/* Makes room for a buffer by dropping the one that has gone unused the longest. */
static struct covey__cached_buffer *add_buffer(struct covey__snapshot_cache *cache,
                                               const struct covey__snapshot_request *request)
{
    struct covey__cached_buffer *buffer = cache->buffers;
    if (cache->count < MOST_BUFFERS) {
        buffer += cache->count++;
    } else {
        for (size_t i = 1; i < MOST_BUFFERS; i++) {
            if (cache->buffers[i].used_at < buffer->used_at)
                buffer = &cache->buffers[i];
        }
        drop_snapshot(cache, buffer);
    }
    *buffer = (struct covey__cached_buffer){.address = request->data, .size = request->size};
    return buffer;
}

static struct covey__cached_buffer *at_same_address(struct covey__snapshot_cache *cache,
                                                    const struct covey__snapshot_request *request)
{
    for (size_t i = 0; i < cache->count; i++) {
        if (cache->buffers[i].address == request->data && cache->buffers[i].size == request->size)
            return &cache->buffers[i];
    }
    return NULL;
}

static struct covey__cached_buffer *with_serial(const struct covey__snapshot_cache *cache,
                                                uint64_t serial)
{
    for (size_t i = 0; serial != 0 && i < cache->count; i++) {
        if (cache->buffers[i].snapshot && cache->buffers[i].snapshot->locator.serial == serial)
            return &cache->buffers[i];
    }
    return NULL;
}

/* A copy that is made for each call, as of a strided array, has a new address each time. */
static struct covey__cached_buffer *with_sample(struct covey__snapshot_cache *cache, size_t size,
                                                uint64_t hash)
{
    struct covey__cached_buffer *latest = NULL;
    for (size_t i = 0; cache->snapshots > 0 && i < cache->count; i++) {
        struct covey__cached_buffer *buffer = &cache->buffers[i];
        if (buffer->snapshot && buffer->size == size && buffer->sample == hash &&
            (!latest || buffer->used_at > latest->used_at))
            latest = buffer;
    }
    return latest;
}

static void reuse(struct covey__snapshot_cache *cache, struct covey__cached_buffer *buffer,
                  struct covey__snapshot_request *request)
{
    if (!buffer->was_reused)
        cache->guesses = 0;
    buffer->was_reused = true;
    buffer->used_at = ++cache->clock;
    request->snapshot = covey__snapshot_ref(buffer->snapshot);
}

static void take_snapshot(struct covey__snapshot_cache *cache, struct covey__cached_buffer *buffer,
                          struct covey__snapshot_request *request)
{
    drop_snapshot(cache, buffer);
    limit_idle_memory(cache);
    if (covey__snapshot_of(&buffer->snapshot, request->data, request->size) != COVEY_OK)
        return;
    cache->snapshots++;
    buffer->was_reused = false;
    request->was_read = true;
    request->snapshot = covey__snapshot_ref(buffer->snapshot);
}

/* A buffer that changes between calls where it is not sampled is tried ever more rarely. */
static void note_miss(struct covey__cached_buffer *buffer)
{
    if (buffer->was_reused)
        buffer->misses = 0;
    else if (buffer->misses < MOST_MISSES)
        buffer->misses++;
    buffer->skips = (uint8_t)((1U << buffer->misses) - 1);
}

/* Answers a request for a buffer that has been seen before, and remembers any other. */
static void find_repeated(struct covey__snapshot_cache *cache,
                          struct covey__snapshot_request *request)
{
    uint64_t hash = sample(request->data, request->size);
    struct covey__cached_buffer *candidate = with_serial(cache, request->equal_to);
    if (candidate && candidate->sample == hash) {
        reuse(cache, candidate, request);
        return;
    }
    struct covey__cached_buffer *buffer = at_same_address(cache, request);
    bool looks_same = buffer && buffer->sample == hash;
    candidate = looks_same && buffer->snapshot ? buffer : with_sample(cache, request->size, hash);
    if (candidate && covey__bulk_equal(candidate->snapshot->data, request->data, request->size)) {
        request->was_read = request->was_equal = true;
        reuse(cache, candidate, request);
        return;
    }
    if (!buffer)
        buffer = add_buffer(cache, request);
    if (buffer->snapshot && looks_same)
        note_miss(buffer);
    drop_snapshot(cache, buffer);
    buffer->sample = hash;
    buffer->used_at = ++cache->clock;
    if (buffer->skips > 0)
        buffer->skips--;
    else if (looks_same)
        take_snapshot(cache, buffer, request);
}

/* Answers a request whether or not its buffer has been seen before. */
static void take_at_once(struct covey__snapshot_cache *cache,
                         struct covey__snapshot_request *request)
{
    struct covey__cached_buffer *buffer = at_same_address(cache, request);
    if (buffer && buffer->snapshot) {
        find_repeated(cache, request); /* the call has it twice */
        return;
    }
    if (!buffer) {
        buffer = add_buffer(cache, request);
        buffer->sample = sample(request->data, request->size);
    }
    buffer->used_at = ++cache->clock;
    take_snapshot(cache, buffer, request);
}

static void find_all(struct covey__snapshot_cache *cache, struct covey__snapshot_request *requests,
                     size_t count, bool repeats)
{
    size_t unanswered = 0;
    for (size_t i = 0; i < count; i++) {
        find_repeated(cache, &requests[i]);
        unanswered += requests[i].snapshot ? 0 : requests[i].size;
    }
    bool guesses = !repeats && unanswered >= VERY_LARGE && cache->guesses < MOST_GUESSES;
    cache->guesses += guesses;
    for (size_t i = 0; i < count && (repeats || guesses); i++) {
        if (!requests[i].snapshot)
            take_at_once(cache, &requests[i]);
        struct covey__cached_buffer *buffer = at_same_address(cache, &requests[i]);
        if (buffer && repeats)
            buffer->was_reused = true;
    }
}

bool covey__snapshot_cache_find(struct covey__snapshot_cache *cache,
                                struct covey__snapshot_request *requests, size_t count,
                                bool repeats, bool wait)
{
    if (wait)
        covey__lock(&cache->lock);
    else if (!covey__try_lock(&cache->lock))
        return false;
    if (!cache->buffers && !cache->closed)
        cache->buffers = calloc(MOST_BUFFERS, sizeof *cache->buffers);
    if (cache->buffers)
        find_all(cache, requests, count, repeats);
    covey__unlock(&cache->lock);
    return true;
}

void covey__snapshot_cache_trim(struct covey__snapshot_cache *cache)
{
    if (!covey__try_lock(&cache->lock))
        return;
    for (size_t i = 0; i < cache->count; i++) {
        struct covey__cached_buffer *buffer = &cache->buffers[i];
        if (is_idle(buffer) && buffer->used_at <= cache->clock_at_trim)
            drop_snapshot(cache, buffer);
        else if (buffer->snapshot && !is_idle(buffer))
            buffer->used_at = cache->clock + 1;
    }
    cache->clock_at_trim = cache->clock++;
    covey__unlock(&cache->lock);
}

void covey__snapshot_cache_close(struct covey__snapshot_cache *cache)
{
    covey__lock(&cache->lock);
    while (cache->count > 0)
        drop_snapshot(cache, &cache->buffers[--cache->count]);
    free(cache->buffers);
    cache->buffers = NULL;
    cache->closed = true;
    covey__unlock(&cache->lock);
}
