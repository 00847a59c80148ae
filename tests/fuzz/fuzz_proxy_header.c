/* A PROXY header means the same however it is cut up, and whatever follows it. */
#include "fuzz.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "protocol/proxy_header.h"

/* From a copy, so that a read past the end is seen. */
static struct proxy_header parse_first(const uint8_t *data, size_t length)
{
    char *copy = memcpy(xmalloc(MAX(length, 1)), data, length);
    struct proxy_header header = proxy_header_parse((struct span){copy, length});
    free(copy);
    return header;
}

static void check_alike(const struct peer *one, const struct peer *other)
{
    assert(one->kind != PEER_PROCESS && one->port == other->port && peer_matches(one, other));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct proxy_header whole = parse_first(data, size);
    assert(whole.length <= MIN(size, PROXY_HEADER_MAX) && !(whole.length && whole.problem));
    assert(whole.length || whole.problem || size < PROXY_HEADER_MAX);
    assert(whole.origin.source.kind == whole.origin.destination.kind);

    /* preauth.c keeps all of an incomplete header, so a longer one must not end within that. */
    for (size_t length = 0; length <= size; length++) {
        struct proxy_header part = parse_first(data, length);
        if (!part.length && !part.problem)
            continue;
        assert(part.problem == whole.problem && part.length == whole.length);
        assert(part.problem || part.length == length);
        check_alike(&part.origin.source, &whole.origin.source);
        check_alike(&part.origin.destination, &whole.origin.destination);
        break;
    }
    return 0;
}
