#include "cluster/known.h"

#include <string.h>

/* After 10,000 endpoints, about one new one in 40,000 passes for known. */
enum { BITS = 1 << KNOWN_INDEX_BITS, BITS_PER_ENDPOINT = 3 };

static uint8_t filter[KNOWN_FILTER_SIZE];

bool known_add(uint64_t endpoint_hash)
{
    bool known = true;
    for (int i = 0; i < BITS_PER_ENDPOINT; i++, endpoint_hash >>= KNOWN_INDEX_BITS) {
        uint8_t *byte = &filter[endpoint_hash % BITS / 8];
        uint8_t bit = (uint8_t)(1U << endpoint_hash % 8);
        known &= (*byte & bit) != 0;
        *byte |= bit;
    }
    return known;
}

uint8_t *known_filter(void)
{
    return filter;
}

void known_add_all(void)
{
    memset(filter, UINT8_MAX, sizeof filter);
}
