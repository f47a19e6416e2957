/*
 * A hash table in shared memory that repairs itself after a death.
 *
 * What a dict holds is one list of entries, oldest key first. An entry never changes: a set builds
 * a new one aside, and a single store to the list puts it in or takes one out. The rest (the hash
 * table, the backward links, the count, the free space) is derived from that list. A writer raises
 * `dirty` while it works, so whoever next gets the lock and finds it raised rebuilds them.
 */
#include "ipc/robust.h"
#include "ipc/sink.h"

#include "base/kill_point.h"
#include "ipc/heap.h"
#include "linux/sizes.h"

#include <stdalign.h>
#include <string.h>

#define KIND "covey-dict-1"
#define FEWEST_BUCKETS 64

/* Links are offsets, and 0 is none. */
struct dict_entry {
    _Atomic uint64_t next;
    uint64_t previous;
    uint64_t chain; /* the next in its bucket */
    uint64_t hash;
    uint64_t key_size;
    uint64_t value_size;
    unsigned char bytes[]; /* the key, then the value */
};

struct table {
    uint64_t size; /* a power of two */
    uint64_t buckets[];
};

/* `lock` guards all that follows it, the heap's contents, and each handle's view. */
struct dict_header {
    struct covey__label label;
    struct covey__robust lock;
    _Atomic uint64_t dirty;
    _Atomic uint64_t first;
    _Atomic uint64_t table;
    uint64_t last;
    uint64_t count;
    struct covey__heap_header heap;
};

struct covey_dict {
    struct covey__heap heap;
};

static const struct covey__wait_limits unlimited = {.deadline = COVEY_FOREVER};

static struct dict_header *header_of(const covey_dict *dict)
{
    return dict->heap.file.header;
}

static struct dict_entry *entry_at(const covey_dict *dict, uint64_t at)
{
    return covey__heap_at(&dict->heap, at);
}

static struct table *table_of(const covey_dict *dict)
{
    return covey__heap_at(&dict->heap, atomic_load(&header_of(dict)->table));
}

/* The link that leads on from an entry, or for 0 to the first. */
static _Atomic uint64_t *link_after(const covey_dict *dict, uint64_t at)
{
    return at ? &entry_at(dict, at)->next : &header_of(dict)->first;
}

/* The link that leads back from an entry, or for 0 to the last. */
static uint64_t *link_before(const covey_dict *dict, uint64_t at)
{
    return at ? &entry_at(dict, at)->previous : &header_of(dict)->last;
}

static uint64_t after(const covey_dict *dict, uint64_t at)
{
    return atomic_load(link_after(dict, at));
}

static uint64_t mix(uint64_t value)
{
    const uint64_t golden_ratio = UINT64_C(0x9E3779B97F4A7C15);
    value = (value ^ value >> 32) * golden_ratio;
    value = (value ^ value >> 29) * golden_ratio;
    return value ^ value >> 32;
}

/* Seeded by the dict's random id, so that no set of keys is slow in every dict. */
static uint64_t hash_of(const covey_dict *dict, struct covey__bytes key)
{
    uint64_t hash = mix(dict->heap.file.origin.id ^ key.size);
    for (size_t at = 0; at < key.size; at += sizeof hash) {
        uint64_t word = 0;
        size_t left = key.size - at;
        memcpy(&word, (const char *)key.data + at, left < sizeof word ? left : sizeof word);
        hash = mix(hash ^ word);
    }
    return hash;
}

static bool same(struct covey__bytes bytes, const unsigned char *data, uint64_t size)
{
    return bytes.size == size && (size == 0 || memcmp(bytes.data, data, bytes.size) == 0);
}

static uint64_t *bucket_of(const covey_dict *dict, uint64_t hash)
{
    struct table *table = table_of(dict);
    return &table->buckets[hash & (table->size - 1)];
}

/* The link in the table that holds the key's entry, or the 0 that ends its bucket. */
static uint64_t *find(const covey_dict *dict, struct covey__bytes key, uint64_t hash)
{
    uint64_t *link = bucket_of(dict, hash);
    while (*link) {
        struct dict_entry *entry = entry_at(dict, *link);
        if (entry->hash == hash && same(key, entry->bytes, entry->key_size))
            break;
        link = &entry->chain;
    }
    return link;
}

/* Derives the buckets, the backward links and the count from the list. */
static void reindex(covey_dict *dict)
{
    struct dict_header *header = header_of(dict);
    struct table *table = table_of(dict);
    memset(table->buckets, 0, (size_t)table->size * sizeof *table->buckets);
    COVEY__KILL_POINT("dict.reindexing");
    header->count = 0;
    header->last = 0;
    for (uint64_t at = after(dict, 0); at; at = after(dict, at)) {
        struct dict_entry *entry = entry_at(dict, at);
        uint64_t *bucket = bucket_of(dict, entry->hash);
        entry->chain = *bucket;
        *bucket = at;
        entry->previous = header->last;
        header->last = at;
        header->count++;
    }
}

/* It changes nothing that it relies on, so it too may be killed at any point. */
static void repair(covey_dict *dict)
{
    struct dict_header *header = header_of(dict);
    covey__heap_forget(&dict->heap);
    covey__heap_keep(&dict->heap, atomic_load(&header->table));
    for (uint64_t at = after(dict, 0); at; at = after(dict, at))
        covey__heap_keep(&dict->heap, at);
    covey__heap_sweep(&dict->heap);
    reindex(dict);
    covey__commit(&header->dirty, 0);
}

static void leave(covey_dict *dict)
{
    covey__robust_unlock(&header_of(dict)->lock);
}

/* With COVEY_OK, the caller holds the lock of a dict that is in order. */
static int enter(covey_dict *dict, const struct covey__wait_limits *limits)
{
    if (!dict)
        return covey__error(COVEY_EINVAL, "the dict is NULL");
    int status = covey__robust_lock(&header_of(dict)->lock, limits);
    if (status != COVEY_OK)
        return status;
    COVEY__KILL_POINT("dict.entered");
    status = covey__heap_cover(&dict->heap);
    if (status != COVEY_OK)
        leave(dict);
    else if (atomic_load(&header_of(dict)->dirty))
        repair(dict);
    return status;
}

static int replace_table(covey_dict *dict, uint64_t size)
{
    struct dict_header *header = header_of(dict);
    uint64_t old = atomic_load(&header->table);
    uint64_t at;
    int status =
        covey__heap_allocate(&dict->heap, sizeof(struct table) + size * sizeof(uint64_t), &at);
    if (status != COVEY_OK)
        return status;
    ((struct table *)covey__heap_at(&dict->heap, at))->size = size;
    covey__commit(&header->table, at);
    reindex(dict);
    if (old)
        covey__heap_release(&dict->heap, old);
    return COVEY_OK;
}

/* A table that cannot be replaced is only slower or larger, so that is no failure. */
static void fit_table(covey_dict *dict)
{
    uint64_t size = table_of(dict)->size;
    uint64_t count = header_of(dict)->count;
    if (count > size)
        replace_table(dict, 2 * size);
    else if (count < size / 8 && size > FEWEST_BUCKETS)
        replace_table(dict, size / 2);
}

static int build_entry(covey_dict *dict, const struct covey__edit *edit, uint64_t hash,
                       uint64_t *at)
{
    uint64_t size = sizeof(struct dict_entry) + (uint64_t)edit->key.size + edit->value.size;
    int status = covey__heap_allocate(&dict->heap, size, at);
    if (status != COVEY_OK)
        return status;
    struct dict_entry *entry = entry_at(dict, *at);
    entry->hash = hash;
    entry->key_size = edit->key.size;
    entry->value_size = edit->value.size;
    if (edit->key.size > 0)
        memcpy(entry->bytes, edit->key.data, edit->key.size);
    COVEY__KILL_POINT("dict.building");
    memcpy(entry->bytes + edit->key.size, edit->value.data, edit->value.size);
    return COVEY_OK;
}

/* Replaces the entry that `link` holds by `made`. Either may be 0. */
static void exchange(covey_dict *dict, uint64_t *link, uint64_t made)
{
    struct dict_header *header = header_of(dict);
    uint64_t old = *link;
    uint64_t previous = *link_before(dict, old);
    uint64_t next = old ? after(dict, old) : 0;
    uint64_t chain = old ? entry_at(dict, old)->chain : 0;
    if (made) {
        covey__commit(&entry_at(dict, made)->next, next);
        entry_at(dict, made)->previous = previous;
        entry_at(dict, made)->chain = chain;
    }
    COVEY__KILL_POINT("dict.committing");
    covey__commit(link_after(dict, previous), made ? made : next);
    COVEY__KILL_POINT("dict.committed");
    *link_before(dict, next) = made ? made : previous;
    *link = made ? made : chain;
    header->count = header->count + (made != 0) - (old != 0);
    if (old)
        covey__heap_release(&dict->heap, old);
}

static bool holds(const covey_dict *dict, uint64_t at, struct covey__bytes expected)
{
    if (!at || !expected.data)
        return !at && !expected.data;
    const struct dict_entry *entry = entry_at(dict, at);
    return same(expected, entry->bytes + entry->key_size, entry->value_size);
}

static int apply(covey_dict *dict, const struct covey__edit *edit)
{
    uint64_t hash = hash_of(dict, edit->key);
    uint64_t old = *find(dict, edit->key, hash);
    if (edit->compare && !holds(dict, old, edit->expected))
        return COVEY_ECHANGED;
    if (!old && !edit->value.data)
        return edit->compare ? COVEY_OK : COVEY_ENOTFOUND;

    covey__commit(&header_of(dict)->dirty, 1);
    uint64_t made = 0;
    int status = edit->value.data ? build_entry(dict, edit, hash, &made) : COVEY_OK;
    if (status == COVEY_OK) {
        /* Sought again, since the allocation may have moved the view. */
        exchange(dict, find(dict, edit->key, hash), made);
        fit_table(dict);
    }
    covey__commit(&header_of(dict)->dirty, 0);
    return status;
}

int covey__dict_edit(covey_dict *dict, const struct covey__edit *edit,
                     const struct covey__wait_limits *limits)
{
    int status = covey__check_bytes(edit->key.data, edit->key.size, "a key");
    if (status == COVEY_OK)
        status = covey__check_bytes(edit->value.data, edit->value.size, "a value");
    if (status == COVEY_OK)
        status = covey__check_bytes(edit->expected.data, edit->expected.size, "an expected value");
    if (status == COVEY_OK)
        status = enter(dict, limits);
    if (status != COVEY_OK)
        return status;
    status = apply(dict, edit);
    leave(dict);
    return status;
}

int covey__dict_get(covey_dict *dict, struct covey__bytes key, struct covey__sink *sink,
                    const struct covey__wait_limits *limits)
{
    int status = covey__check_bytes(key.data, key.size, "a key");
    if (status == COVEY_OK)
        status = enter(dict, limits);
    if (status != COVEY_OK)
        return status;
    uint64_t at = *find(dict, key, hash_of(dict, key));
    if (at && sink) {
        const struct dict_entry *entry = entry_at(dict, at);
        status = covey__sink_reserve(sink, (size_t)entry->value_size);
        if (status == COVEY_OK)
            memcpy(sink->data, entry->bytes + entry->key_size, sink->size);
    }
    leave(dict);
    return at ? status : COVEY_ENOTFOUND;
}

int64_t covey__dict_count(covey_dict *dict, const struct covey__wait_limits *limits)
{
    int status = enter(dict, limits);
    if (status != COVEY_OK)
        return status;
    uint64_t count = header_of(dict)->count;
    leave(dict);
    return (int64_t)count;
}

/* An entry as it lies in shared memory. */
static covey_dict_item item_at(const covey_dict *dict, uint64_t at, bool keys_only)
{
    const struct dict_entry *entry = entry_at(dict, at);
    return (covey_dict_item){entry->bytes, (size_t)entry->key_size, entry->bytes + entry->key_size,
                             keys_only ? 0 : (size_t)entry->value_size};
}

static size_t padded(size_t size)
{
    return covey__round_up(size + 1, alignof(max_align_t));
}

/* Copies bytes and a zero to `*spare`, which it moves on. Returns the copy. */
static const void *append(char **spare, const void *data, size_t size)
{
    char *copy = memcpy(*spare, data, size);
    copy[size] = '\0';
    *spare += padded(size);
    return copy;
}

static int copy_entries(covey_dict *dict, size_t count, bool keys_only, struct covey__sink *sink)
{
    size_t size = count * sizeof(covey_dict_item);
    uint64_t at = 0;
    for (size_t i = 0; i < count; i++) {
        at = *link_before(dict, at);
        covey_dict_item item = item_at(dict, at, keys_only);
        size += padded(item.key_size) + padded(item.value_size);
    }
    int status = covey__sink_reserve(sink, size);
    if (status != COVEY_OK)
        return status;
    covey_dict_item *items = sink->data;
    char *spare = (char *)(items + count);
    for (size_t i = 0; i < count; i++, at = after(dict, at)) {
        items[i] = item_at(dict, at, keys_only);
        items[i].key = append(&spare, items[i].key, items[i].key_size);
        items[i].value = append(&spare, items[i].value, items[i].value_size);
    }
    return COVEY_OK;
}

int covey__dict_snapshot(covey_dict *dict, struct covey__selection selection,
                         struct covey__sink *sink, size_t *count,
                         const struct covey__wait_limits *limits)
{
    int status = enter(dict, limits);
    if (status != COVEY_OK)
        return status;
    size_t all = (size_t)header_of(dict)->count;
    *count = all < selection.newest ? all : selection.newest;
    status = copy_entries(dict, *count, selection.keys_only, sink);
    leave(dict);
    return status;
}

/* Makes a handle on the dict that `locator` names or, if `fresh`, on a new one. */
static int attach(covey_dict *dict, bool fresh, const covey_locator *locator)
{
    struct covey__heap *heap = &dict->heap;
    int status = fresh ? covey__shared_file_new(&heap->file, KIND, COVEY__PAGE)
                       : covey__shared_file_open(&heap->file, KIND, locator);
    if (status != COVEY_OK)
        return status;
    heap->header = &header_of(dict)->heap;
    if (!fresh)
        return COVEY_OK;
    covey__heap_init(heap);
    status = covey__robust_init(&header_of(dict)->lock);
    return status == COVEY_OK ? replace_table(dict, FEWEST_BUCKETS) : status;
}

static int make_handle(covey_dict **dict, bool fresh, const covey_locator *locator)
{
    if (!dict)
        return covey__error(COVEY_EINVAL, "there is nowhere to put the dict");
    *dict = calloc(1, sizeof **dict);
    int status = *dict ? attach(*dict, fresh, locator) : covey__system_error(ENOMEM, "make a dict");
    if (status != COVEY_OK) {
        covey_dict_free(*dict);
        *dict = NULL;
    }
    return status;
}

int covey_dict_new(covey_dict **dict)
{
    return make_handle(dict, true, NULL);
}

int covey_dict_open(covey_dict **dict, const covey_locator *locator)
{
    return make_handle(dict, false, locator);
}

int covey_dict_locate(covey_dict *dict, covey_locator *locator)
{
    if (!dict)
        return covey__error(COVEY_EINVAL, "the dict is NULL");
    return covey__shared_file_locate(&dict->heap.file, locator);
}

int covey_dict_get(covey_dict *dict, const void *key, size_t key_size, void **value, size_t *size)
{
    struct covey__sink sink = {0};
    int status = covey__dict_get(dict, (struct covey__bytes){key, key_size}, &sink, &unlimited);
    return covey__sink_hand_out(&sink, status, value, size);
}

static struct covey__bytes present(const void *data, size_t size)
{
    return (struct covey__bytes){size > 0 ? data : "", size};
}

static struct covey__bytes present_or_not(const void *data, size_t size)
{
    return size == COVEY_ABSENT ? (struct covey__bytes){0} : present(data, size);
}

int covey_dict_set(covey_dict *dict, const void *key, size_t key_size, const void *value,
                   size_t size)
{
    struct covey__edit edit = {.key = {key, key_size}, .value = present(value, size)};
    return covey__dict_edit(dict, &edit, &unlimited);
}

int covey_dict_delete(covey_dict *dict, const void *key, size_t key_size)
{
    return covey__dict_edit(dict, &(struct covey__edit){.key = {key, key_size}}, &unlimited);
}

int covey_dict_compare_and_set(covey_dict *dict, const void *key, size_t key_size,
                               const void *expected, size_t expected_size, const void *value,
                               size_t size)
{
    struct covey__edit edit = {{key, key_size},
                               present_or_not(value, size),
                               true,
                               present_or_not(expected, expected_size)};
    return covey__dict_edit(dict, &edit, &unlimited);
}

int64_t covey_dict_count(covey_dict *dict)
{
    return covey__dict_count(dict, &unlimited);
}

int covey_dict_snapshot(covey_dict *dict, covey_dict_item **items, size_t *count)
{
    struct covey__sink sink = {0};
    size_t found = 0;
    void *block = NULL;
    int status = covey__dict_snapshot(dict, (struct covey__selection){.newest = SIZE_MAX}, &sink,
                                      &found, &unlimited);
    covey__sink_hand_out(&sink, status, items ? &block : NULL, NULL);
    if (items)
        *items = block;
    if (count)
        *count = status == COVEY_OK ? found : 0;
    return status;
}

void covey_dict_free(covey_dict *dict)
{
    if (!dict)
        return;
    covey__unmap(dict->heap.view.base, dict->heap.view.size);
    covey__shared_file_close(&dict->heap.file);
    free(dict);
}
