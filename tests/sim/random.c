#include "random.h"

#include <sodium.h>
#include <sys/param.h>
#include <unistd.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "fake.h"
#include "globals.h"

FAKE(getentropy);
FAKE(randombytes_uniform);

static WORLD struct {
    uint64_t seed;
    uint64_t draws;
} state;

void random_seed(uint64_t seed)
{
    state.seed = seed;
}

uint64_t random_between(uint64_t least, uint64_t most)
{
    uint64_t draw[] = {state.seed, state.draws++};
    return least + XXH3_64bits(draw, sizeof draw) % (most - least + 1);
}

unsigned random_below(uint64_t count)
{
    return (unsigned)random_between(0, count - 1);
}

uint64_t random_scale(uint64_t least, uint64_t most)
{
    unsigned doublings = 0;
    while (least << (doublings + 1) < most)
        doublings++;
    uint64_t low = least << random_below(doublings + 1);
    return random_between(low, MIN(2 * low, most));
}

bool one_in(unsigned count)
{
    return random_below(count) == 0;
}

int __wrap_getentropy(void *buffer, size_t length)
{
    for (size_t i = 0; i < length; i++)
        ((unsigned char *)buffer)[i] = (unsigned char)random_below(256);
    return 0;
}

uint32_t __wrap_randombytes_uniform(uint32_t count)
{
    return random_below(count);
}
