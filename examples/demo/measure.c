/* Finds the repeats in a file, block by block, through chains of places that start alike. */
#include "measure.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define BLOCK 65535
#define HASH_BITS 12
#define SHORTEST_REPEAT 4
#define LONGEST_REPEAT 259
#define MOST_TRIES 64
#define LITERAL_BITS 9    /* a flag and the byte */
#define REFERENCE_BITS 25 /* a flag, the distance and the length */

/* Places count from 1, so that 0 ends a chain. */
struct block {
    unsigned char text[BLOCK];
    size_t size;
    uint16_t latest[1 << HASH_BITS];
    uint16_t earlier[BLOCK];
};

static void link_place(struct block *block, size_t at)
{
    uint32_t start;
    memcpy(&start, block->text + at, sizeof start);
    uint16_t *latest = &block->latest[start * 2654435761U >> (32 - HASH_BITS)];
    block->earlier[at] = *latest;
    *latest = (uint16_t)(at + 1);
}

static size_t longest_repeat(const struct block *block, size_t at)
{
    size_t most = block->size - at < LONGEST_REPEAT ? block->size - at : LONGEST_REPEAT;
    size_t longest = 0;
    size_t place = block->earlier[at];
    for (int tries = 0; place && tries < MOST_TRIES; tries++, place = block->earlier[place - 1]) {
        size_t length = 0;
        while (length < most && block->text[place - 1 + length] == block->text[at + length])
            length++;
        longest = length > longest ? length : longest;
    }
    return longest;
}

static uint64_t packed_bits(struct block *block)
{
    memset(block->latest, 0, sizeof block->latest);
    for (size_t at = 0; at + SHORTEST_REPEAT <= block->size; at++)
        link_place(block, at);
    uint64_t bits = 0;
    for (size_t at = 0; at < block->size;) {
        size_t length = at + SHORTEST_REPEAT <= block->size ? longest_repeat(block, at) : 0;
        bits += length >= SHORTEST_REPEAT ? REFERENCE_BITS : LITERAL_BITS;
        at += length >= SHORTEST_REPEAT ? length : 1;
    }
    return bits;
}

int measure_file(const char *path, struct measure *measure)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return errno;
    struct block block;
    while ((block.size = fread(block.text, 1, BLOCK, file)) > 0) {
        if (measure) {
            measure->bytes += block.size;
            measure->packed_bits += packed_bits(&block);
        }
    }
    int error = ferror(file) ? errno : 0;
    fclose(file);
    return error;
}
