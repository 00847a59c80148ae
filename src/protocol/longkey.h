/*
 * A key with a space, a line feed or a NUL reaches a server only as base64, which has room for 186
 * bytes. A binary client's longer one is folded into that many:
 *
 *   its first 146 bytes | "\0mcring\0" | the BLAKE2b-256 digest of all of it
 *
 * The start keeps its prefix and its hash tag. From the codec on, the folded form is the key. No
 * client can name it: a binary key that looks folded is folded too, and a meta command is refused.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { FOLDED_KEY_LENGTH = 186, FOLDED_KEY_KEPT = 146 };

bool longkey_looks_folded(const char *key, size_t length);

/* Whether a binary client's key has to be folded. */
bool longkey_needs_folding(const char *key, size_t length);

void longkey_fold(char folded[FOLDED_KEY_LENGTH], const char *key, size_t length);
