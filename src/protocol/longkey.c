#include "protocol/longkey.h"

#include <sodium.h>

#include "protocol/text.h"

static const char mark[] = "\0mcring";

enum { DIGEST_LENGTH = FOLDED_KEY_LENGTH - FOLDED_KEY_KEPT - sizeof mark };

bool longkey_looks_folded(const char *key, size_t length)
{
    return length == FOLDED_KEY_LENGTH && memcmp(key + FOLDED_KEY_KEPT, mark, sizeof mark) == 0;
}

bool longkey_needs_folding(const char *key, size_t length)
{
    return length > FOLDED_KEY_LENGTH ? text_needs_base64(key, length)
                                      : longkey_looks_folded(key, length);
}

void longkey_fold(char folded[FOLDED_KEY_LENGTH], const char *key, size_t length)
{
    unsigned char *digest = mempcpy(mempcpy(folded, key, FOLDED_KEY_KEPT), mark, sizeof mark);
    crypto_generichash_blake2b(digest, DIGEST_LENGTH, (const unsigned char *)key, length, NULL, 0);
}
