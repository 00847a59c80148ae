#include "state/format.h"

#include <assert.h>
#include <endian.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#define MAGIC "mcring\0\n"

/* Damage costs the entries from its frame on. */
enum { FRAME_SIZE = 64 << 10 };

struct header {
    char magic[sizeof MAGIC - 1];
    uint32_t version;
    uint32_t preamble_sum;
    uint64_t boot, epoch, length, stopped;
    uint64_t sum;
};

/* The length has a checksum to itself, or a flipped bit there would pass for a torn tail. */
struct frame_head {
    uint32_t length;
    uint32_t length_sum;
    uint64_t sum;
};

static_assert(sizeof(struct header) == FORMAT_HEADER_SIZE, "the header has no padding");

static uint32_t preamble_sum(const struct header *header)
{
    return htole32((uint32_t)XXH3_64bits(header, offsetof(struct header, preamble_sum)));
}

static uint64_t header_sum(const struct header *header)
{
    return htole64(XXH3_64bits(header, offsetof(struct header, sum)));
}

/* Seeded with the frame's place in the file, so that it is valid nowhere else. */
static uint32_t length_sum(const struct frame_head *head, uint64_t offset)
{
    return htole32((uint32_t)XXH3_64bits_withSeed(&head->length, sizeof head->length, offset));
}

static uint64_t entries_sum(struct span entries, uint64_t offset)
{
    return htole64(XXH3_64bits_withSeed(entries.start, entries.length, offset));
}

void format_add_entry(struct encoder *entries, const struct entry *entry)
{
    encode_number(entries, entry->kind);
    encode_number(entries, entry->subject);
    encode_number(entries, entry->first);
    encode_number(entries, entry->second);
    encode_bytes(entries, entry->bytes);
}

static struct entry decode_entry(struct decoder *in)
{
    struct entry entry;
    entry.kind = (enum entry_kind)decode_at_most(in, ENTRY_KIND_END - 1);
    entry.subject = (uint32_t)decode_at_most(in, UINT32_MAX);
    entry.first = decode_number(in);
    entry.second = decode_number(in);
    entry.bytes = decode_bytes(in);
    return entry;
}

static bool write_at(int file, uint64_t offset, struct span bytes)
{
    for (size_t done = 0; done < bytes.length;) {
        ssize_t count =
            pwrite(file, bytes.start + done, bytes.length - done, (off_t)(offset + done));
        if (count < 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

bool format_write_header(int file, const struct seal *seal)
{
    struct header header = {.version = htole32(seal->version),
                            .boot = htole64(seal->boot),
                            .epoch = htole64(seal->epoch),
                            .length = htole64(seal->length),
                            .stopped = htole64(seal->stopped)};
    memcpy(header.magic, MAGIC, sizeof header.magic);
    header.preamble_sum = preamble_sum(&header);
    header.sum = header_sum(&header);
    return write_at(file, 0, (struct span){(const char *)&header, sizeof header});
}

bool format_write_entries(int file, uint64_t *end, struct span entries)
{
    struct encoder frame = {0};
    bool written = true;
    for (struct decoder in = {.rest = entries}; written && in.rest.length > 0;) {
        struct span part = {in.rest.start, 0};
        while (in.rest.length > 0 && part.length < FRAME_SIZE) {
            decode_entry(&in);
            part.length = (size_t)(in.rest.start - part.start);
        }
        struct frame_head head = {htole32((uint32_t)part.length), 0, entries_sum(part, *end)};
        head.length_sum = length_sum(&head, *end);
        frame.length = 0;
        encode_raw(&frame, (struct span){(const char *)&head, sizeof head});
        encode_raw(&frame, part);
        written = write_at(file, *end, encoder_span(&frame));
        *end += frame.length;
    }
    encoder_free(&frame);
    return written;
}

enum header_verdict format_read_header(FILE *file, struct seal *seal)
{
    struct header header = {0};
    size_t length = fread(&header, 1, sizeof header, file);
    if (length == 0 && !ferror(file))
        return HEADER_EMPTY;
    if (memcmp(header.magic, MAGIC, sizeof header.magic) != 0 ||
        header.preamble_sum != preamble_sum(&header))
        return HEADER_DAMAGED;
    seal->version = le32toh(header.version);
    if (seal->version > FORMAT_VERSION)
        return HEADER_NEWER;
    if (length < sizeof header || header.sum != header_sum(&header))
        return HEADER_DAMAGED;
    *seal = (struct seal){seal->version, le64toh(header.boot), le64toh(header.epoch),
                          le64toh(header.length), header.stopped != 0};
    return HEADER_GOOD;
}

static bool visit_entries(struct span entries, entry_visitor *visit, void *context)
{
    for (struct decoder in = {.rest = entries}; in.rest.length > 0;) {
        struct entry entry = decode_entry(&in);
        if (in.failed || !visit(&entry, context))
            return false;
    }
    return true;
}

enum frame_verdict { FRAME_GOOD, FRAME_CUT_SHORT, FRAME_DAMAGED };

/* `left` is how much of the file lies beyond `offset`. */
static enum frame_verdict read_frame(FILE *file, uint64_t offset, uint64_t left,
                                     struct encoder *entries)
{
    struct frame_head head;
    if (left < sizeof head)
        return FRAME_CUT_SHORT;
    if (fread(&head, sizeof head, 1, file) != 1 || head.length_sum != length_sum(&head, offset))
        return FRAME_DAMAGED;
    size_t length = le32toh(head.length);
    if (length > left - sizeof head)
        return FRAME_CUT_SHORT;
    entries->length = 0;
    bool whole = fread(encode_room(entries, length), 1, length, file) == length;
    return whole && head.sum == entries_sum(encoder_span(entries), offset) ? FRAME_GOOD
                                                                           : FRAME_DAMAGED;
}

bool format_read_entries(FILE *file, const struct seal *seal, entry_visitor *visit, void *context)
{
    struct stat status;
    uint64_t offset = FORMAT_HEADER_SIZE;
    if (fstat(fileno(file), &status) != 0 || fseeko(file, (off_t)offset, SEEK_SET) != 0)
        return false;
    uint64_t end = seal->stopped && seal->length < (uint64_t)status.st_size
                       ? seal->length
                       : (uint64_t)status.st_size;
    struct encoder entries = {0};
    enum frame_verdict verdict;
    while ((verdict = read_frame(file, offset, end - offset, &entries)) == FRAME_GOOD &&
           visit_entries(encoder_span(&entries), visit, context))
        offset += sizeof(struct frame_head) + entries.length;
    encoder_free(&entries);
    return verdict == FRAME_CUT_SHORT && offset >= seal->length;
}
