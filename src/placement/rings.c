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
enum { FORMAT = 1, FINGERPRINTS = 8 };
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
    char *image;    /* room for the header, and then the arrays */
    bool is_mapped; /* a file has taken the place of the image's pages */
    bool is_held;   /* by a reference, until rings_let_go() */
    unsigned references;
    LIST_ENTRY(shared_ring) entry;
};

static LIST_HEAD(, shared_ring) rings;

static struct shared_ring *shared_of(const struct ring *ring)
{
    return CONTAINER_OF(ring, struct shared_ring, header.ring);
}

/* Returns where an array goes in the image, and copies it there if `image` is new. */
static void *place(char *image, bool copies, size_t *end, const void *array, size_t size)
{
    *end += size;
    if (copies && size > 0)
        memcpy(image + *end - size, array, size);
    return image ? image + *end - size : NULL;
}

/* Points the header's arrays into `image`, and returns the size that it needs. */
static size_t lay_out(struct header *header, char *image, bool copies)
{
    struct ring *ring = &header->ring;
    size_t end = sizeof *header, points = ring->point_count, word = sizeof(uint32_t);
    size_t buckets = ring_is_modular(ring) ? 0 : ring->bucket_count + 1;
    header->shares = place(image, false, &end, NULL, ring->node_count * sizeof(double));
    ring->points =
        place(image, copies, &end, ring->points, (points + RING_WINDOW) * sizeof *ring->points);
    ring->buckets = place(image, copies, &end, ring->buckets, buckets * word);
    ring->node_points = place(image, copies, &end, ring->node_points, points * word);
    ring->node_starts =
        place(image, copies, &end, ring->node_starts, (ring->node_count + 1) * word);
    return end;
}

static struct shared_ring *add(struct header header, bool copies)
{
    struct shared_ring *shared = xmalloc(sizeof *shared);
    *shared =
        (struct shared_ring){.header = header,
                             .image = allocated(aligned_alloc((size_t)getpagesize(), header.size)),
                             .references = 1};
    size_t end = lay_out(&shared->header, shared->image, copies);
    if (copies)
        memset(shared->image + end, 0, header.size - end);
    LIST_INSERT_HEAD(&rings, shared, entry);
    return shared;
}

/* Gives the image the pages of a file, or for -1 fresh ones. No reader sees a gap. */
static bool replace_pages(struct shared_ring *shared, int file, off_t start)
{
    size_t size = shared->header.size;
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, file, start);
    if (pages == MAP_FAILED)
        return false;
    if (mremap(pages, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, shared->image) == MAP_FAILED) {
        munmap(pages, size);
        return false;
    }
    shared->is_mapped = file >= 0;
    return true;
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
    struct header header = {.format = FORMAT, .recipe = recipe, .ring = *ring};
    size_t size = lay_out(&(struct header){.ring = *ring}, NULL, false);
    header.size = roundup(size, (size_t)getpagesize());
    shared = add(header, true);
    ring_shares(ring, shared->header.shares);
    ring_free(ring);
    return &shared->header.ring;
}

void rings_release(struct ring *ring)
{
    struct shared_ring *shared = ring ? shared_of(ring) : NULL;
    if (!shared || --shared->references > 0)
        return;
    LIST_REMOVE(shared, entry);
    if (shared->is_mapped)
        madvise(shared->image, shared->header.size, MADV_REMOVE); /* other rings keep the file */
    if (!shared->is_mapped || replace_pages(shared, -1, 0))
        free(shared->image);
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

/* A ring's former pages are freed now, or exec() would have to while clients wait. */
void rings_save(int file)
{
    struct shared_ring *shared;
    LIST_FOREACH (shared, &rings, entry) {
        if (shared->is_held)
            continue;
        struct header *header = &shared->header;
        struct iovec pieces[] = {{header, sizeof *header},
                                 {shared->image + sizeof *header, header->size - sizeof *header}};
        off_t start = lseek(file, 0, SEEK_END);
        if (writev(file, pieces, 2) != (ssize_t)header->size) {
            (void)!ftruncate(file, start);
            return;
        }
        replace_pages(shared, file, start);
        shared->is_held = true;
        shared->references++;
    }
}

void rings_load(int file)
{
    off_t start = 0, end = lseek(file, 0, SEEK_END);
    struct header header;
    while (pread(file, &header, sizeof header, start) == sizeof header && header.size > 0 &&
           header.size <= (uint64_t)(end - start)) {
        struct shared_ring *shared = header.format == FORMAT ? add(header, false) : NULL;
        if (shared && replace_pages(shared, file, start))
            shared->is_held = true;
        else if (shared)
            rings_release(&shared->header.ring);
        start += (off_t)header.size;
    }
}

void rings_let_go(void)
{
    for (struct shared_ring *shared = LIST_FIRST(&rings), *next; shared; shared = next) {
        next = LIST_NEXT(shared, entry);
        if (shared->is_held) {
            shared->is_held = false;
            rings_release(&shared->header.ring);
        }
    }
}
