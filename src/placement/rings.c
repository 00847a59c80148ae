#include "placement/rings.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <sys/uio.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/alloc.h"

/* A saved ring is as in memory, so any change to what ring_build() makes needs a new FORMAT. */
enum { FORMAT = 1, ARRAYS = 5, FINGERPRINTS = 8 };
static_assert(sizeof(struct ring) <= 56 && RING_WINDOW == 12, "this needs a new FORMAT");

/* In a file, the arrays follow it. */
struct header {
    uint64_t size; /* with the arrays, in whole pages; every format starts with these two */
    uint64_t format;
    uint64_t recipe;
    struct ring ring;
    double *shares;
    struct {
        uint64_t inputs, value;
    } fingerprints[FINGERPRINTS];
    unsigned fingerprint_count;
};

struct shared_ring {
    struct header header;
    struct ring *built; /* one of these two has the arrays */
    void *mapping;
    bool is_loaded; /* which holds a reference */
    unsigned references;
    LIST_ENTRY(shared_ring) entry;
};

static LIST_HEAD(, shared_ring) rings;

static struct shared_ring *shared_of(const struct ring *ring)
{
    return CONTAINER_OF(ring, struct shared_ring, header.ring);
}

/* The header and its arrays, as a file has them. Returns their size in whole pages. */
static size_t list_pieces(struct header *header, struct iovec pieces[1 + ARRAYS])
{
    const struct ring *ring = &header->ring;
    size_t points = ring->point_count;
    size_t buckets = ring_is_modular(ring) ? 0 : ring->bucket_count + 1;
    pieces[0] = (struct iovec){header, sizeof *header};
    pieces[1] = (struct iovec){header->shares, ring->node_count * sizeof(double)};
    pieces[2] = (struct iovec){ring->points, (points + RING_WINDOW) * sizeof *ring->points};
    pieces[3] = (struct iovec){ring->buckets, buckets * sizeof(uint32_t)};
    pieces[4] = (struct iovec){ring->node_points, points * sizeof(uint32_t)};
    pieces[5] = (struct iovec){ring->node_starts, (ring->node_count + 1) * sizeof(uint32_t)};
    size_t size = 0;
    for (size_t i = 0; i <= ARRAYS; i++)
        size += pieces[i].iov_len;
    return roundup(size, (size_t)getpagesize());
}

static struct shared_ring *add(struct header header)
{
    struct shared_ring *shared = xmalloc(sizeof *shared);
    *shared = (struct shared_ring){.header = header, .references = 1};
    LIST_INSERT_HEAD(&rings, shared, entry);
    return shared;
}

static uint64_t recipe_of(const struct placement_rules *rules, const struct ring_node *nodes,
                          size_t count)
{
    const uint64_t settings[] = {rules->distribution, rules->vnodes,
                                 key_hasher_fingerprint(&rules->hasher)};
    uint64_t sum = XXH3_64bits(settings, sizeof settings);
    for (size_t i = 0; i < count; i++) {
        sum = XXH3_64bits_withSeed(nodes[i].name, strlen(nodes[i].name), sum);
        sum = XXH3_64bits_withSeed(&nodes[i].weight, sizeof nodes[i].weight, sum);
    }
    return sum;
}

struct ring *rings_acquire(const struct placement_rules *rules, const struct ring_node *nodes,
                           size_t count)
{
    uint64_t recipe = recipe_of(rules, nodes, count);
    struct shared_ring *shared;
    LIST_FOREACH (shared, &rings, entry) {
        if (shared->header.recipe == recipe) {
            shared->references++;
            return &shared->header.ring;
        }
    }
    struct ring *ring = ring_build(rules, nodes, count);
    if (!ring)
        return NULL;
    struct header header = {.format = FORMAT,
                            .recipe = recipe,
                            .ring = *ring,
                            .shares = xcalloc(count, sizeof(double))};
    header.size = list_pieces(&header, (struct iovec[1 + ARRAYS]){0});
    ring_shares(ring, header.shares);
    shared = add(header);
    shared->built = ring;
    return &shared->header.ring;
}

void rings_release(struct ring *ring)
{
    struct shared_ring *shared = ring ? shared_of(ring) : NULL;
    if (!shared || --shared->references > 0)
        return;
    LIST_REMOVE(shared, entry);
    if (shared->mapping) {
        madvise(shared->mapping, shared->header.size, MADV_REMOVE); /* the others keep the file */
        munmap(shared->mapping, shared->header.size);
    } else {
        ring_free(shared->built);
        free(shared->header.shares);
    }
    free(shared);
}

const double *rings_shares(const struct ring *ring)
{
    return shared_of(ring)->header.shares;
}

uint64_t rings_fingerprint(struct ring *ring, const uint64_t *owners, uint64_t seed)
{
    struct header *header = &shared_of(ring)->header;
    uint64_t inputs = XXH3_64bits_withSeed(owners, ring->node_count * sizeof *owners, seed);
    for (size_t i = 0; i < MIN(header->fingerprint_count, FINGERPRINTS); i++)
        if (header->fingerprints[i].inputs == inputs)
            return header->fingerprints[i].value;

    uint64_t sum = seed;
    for (size_t i = 0; i < ring_point_count(ring);) {
        uint64_t batch[512];
        size_t count = 0;
        for (; count < ARRAY_LENGTH(batch) && i < ring_point_count(ring); i++)
            batch[count++] = owners[ring_owner(ring, i)] + ring->points[i].position;
        sum = XXH3_64bits_withSeed(batch, count * sizeof *batch, sum);
    }
    size_t slot = header->fingerprint_count++ % FINGERPRINTS;
    header->fingerprints[slot].inputs = inputs;
    return header->fingerprints[slot].value = sum;
}

size_t rings_size(void)
{
    size_t size = 0;
    const struct shared_ring *shared;
    LIST_FOREACH (shared, &rings, entry)
        size += shared->header.size;
    return size;
}

/* Only a ring that is whole reaches its size, and only then does rings_load() take it. */
void rings_save(int file)
{
    struct shared_ring *shared;
    LIST_FOREACH (shared, &rings, entry) {
        if (shared->is_loaded)
            continue;
        struct iovec pieces[1 + ARRAYS];
        off_t start = lseek(file, 0, SEEK_END);
        size_t size = list_pieces(&shared->header, pieces);
        ssize_t written = writev(file, pieces, 1 + ARRAYS);
        for (size_t i = 0; i <= ARRAYS; i++)
            written -= (ssize_t)pieces[i].iov_len;
        if (ftruncate(file, written == 0 ? start + (off_t)size : start) != 0 || written != 0)
            return;
    }
}

static void load_ring(int file, off_t start, struct header header)
{
    char *mapping = mmap(NULL, header.size, PROT_READ | PROT_WRITE, MAP_SHARED, file, start);
    if (mapping == MAP_FAILED)
        return;
    struct iovec pieces[1 + ARRAYS];
    list_pieces(&header, pieces);
    char *next = mapping;
    header.shares = (void *)(next += pieces[0].iov_len);
    header.ring.points = (void *)(next += pieces[1].iov_len);
    header.ring.buckets = (void *)(next += pieces[2].iov_len);
    header.ring.node_points = (void *)(next += pieces[3].iov_len);
    header.ring.node_starts = (void *)(next + pieces[4].iov_len);
    struct shared_ring *shared = add(header);
    shared->mapping = mapping;
    shared->is_loaded = true;
}

void rings_load(int file)
{
    off_t start = 0, end = lseek(file, 0, SEEK_END);
    struct header header;
    while (pread(file, &header, sizeof header, start) == sizeof header && header.size > 0 &&
           header.size <= (uint64_t)(end - start)) {
        if (header.format == FORMAT)
            load_ring(file, start, header);
        start += (off_t)header.size;
    }
}

void rings_unload(void)
{
    for (struct shared_ring *shared = LIST_FIRST(&rings), *next; shared; shared = next) {
        next = LIST_NEXT(shared, entry);
        if (shared->is_loaded) {
            shared->is_loaded = false;
            rings_release(&shared->header.ring);
        }
    }
}
