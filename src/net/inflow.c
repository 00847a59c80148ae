#include "net/inflow.h"

#include <sys/param.h>

#include "base/loop.h"

ssize_t inflow_read(struct inflow *inflow, const struct stream *stream, size_t rest_limit,
                    struct received *received)
{
    size_t capacity = MIN(rest_limit, LOOP_SCRATCH_SIZE);
    char *scratch = loop_scratch();
    ssize_t result =
        inflow->missing > 0
            ? stream_read_two(stream, (struct iovec){inflow->block->end, inflow->missing},
                              (struct iovec){scratch, capacity})
            : stream_read(stream, scratch, capacity);
    if (result <= 0)
        return result;

    size_t filled = MIN((size_t)result, inflow->missing);
    if (filled > 0) {
        inflow->block->end += filled;
        inflow->missing -= filled;
    }
    *received = (struct received){filled, scratch, (size_t)result - filled};
    return result;
}
