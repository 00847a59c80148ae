#include "random.h"

#include <sodium.h>
#include <sys/param.h>
#include <unistd.h>

#include "fake.h"
#include "globals.h"

FAKE(getentropy);
FAKE(randombytes_uniform);

static WORLD uint64_t state;

/* SplitMix64. */
static uint64_t draw(void)
{
    uint64_t bits = state += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

void random_seed(uint64_t seed)
{
    state = seed;
    state = draw();
}

uint64_t random_between(uint64_t least, uint64_t most)
{
    return least + (uint64_t)((unsigned __int128)draw() * (most - least + 1) >> 64);
}

unsigned random_below(uint64_t count)
{
    return (unsigned)random_between(0, count - 1);
}

uint64_t random_scale(uint64_t least, uint64_t most)
{
    unsigned doublings = (unsigned)(__builtin_clzll(least) - __builtin_clzll(most));
    doublings -= doublings > 0 && least << doublings >= most;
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
