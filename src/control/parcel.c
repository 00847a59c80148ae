#include "control/parcel.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/log.h"
#include "state/format.h"

#define LABEL "MCRING_UPGRADE"
#define FAILURE "MCRING_UPGRADE_FAILED"

static_assert(FORMAT_VERSION == 1, "a new journal needs a new PARCEL_VERSION");

static bool write_all(int file, struct span bytes)
{
    while (bytes.length > 0) {
        ssize_t count = write(file, bytes.start, bytes.length);
        if (count < 0)
            return false;
        bytes = span_after(bytes, (size_t)count);
    }
    return true;
}

static bool write_number(int file, uint64_t number)
{
    struct encoder out = {0};
    encode_number(&out, number);
    bool written = write_all(file, encoder_span(&out));
    encoder_free(&out);
    return written;
}

bool parcel_write(int file, const struct encoder parts[PART_COUNT])
{
    uint64_t sum = 0;
    bool written = write_number(file, PARCEL_VERSION);
    for (size_t i = 0; written && i < PART_COUNT; i++) {
        sum = XXH3_64bits_withSeed(parts[i].bytes, parts[i].length, sum);
        written = write_number(file, parts[i].length) && write_all(file, encoder_span(&parts[i]));
    }
    return written && write_number(file, sum);
}

const char *parcel_open(struct parcel *parcel, int file)
{
    struct stat status;
    void *bytes = fstat(file, &status) == 0
                      ? mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0)
                      : MAP_FAILED;
    if (bytes == MAP_FAILED)
        return "the state is missing";
    parcel->mapping = (struct span){bytes, (size_t)status.st_size};
    struct decoder in = {.rest = parcel->mapping};
    if (decode_number(&in) != PARCEL_VERSION)
        return "the state is of another version";
    uint64_t sum = 0;
    for (size_t i = 0; i < PART_COUNT; i++) {
        parcel->parts[i] = decode_bytes(&in);
        sum = XXH3_64bits_withSeed(parcel->parts[i].start, parcel->parts[i].length, sum);
    }
    return decode_number(&in) == sum && !in.failed ? NULL : "the state is damaged";
}

void parcel_close(struct parcel *parcel)
{
    munmap((void *)parcel->mapping.start, parcel->mapping.length);
    *parcel = (struct parcel){0};
}

bool parcel_find(struct label *label)
{
    char *text = getenv(LABEL);
    const char *failure = getenv(FAILURE);
    if (!text)
        return false;
    label->parcel = (int)strtol(text, &text, 10);
    label->program = (int)strtol(text, NULL, 10);
    label->failure = failure ? xstrdup(failure) : NULL;
    unsetenv(LABEL);
    unsetenv(FAILURE);
    return true;
}

void parcel_send(struct label label, const char *path, char **argv)
{
    char text[32];
    snprintf(text, sizeof text, "%d %d", label.parcel, label.program);
    setenv(LABEL, text, true);
    execv(path, argv);
}

void parcel_send_back(struct label label, const char *cause, char **argv)
{
    setenv(FAILURE, cause, true);
    parcel_send(label, xasprintf("/proc/self/fd/%d", label.program), argv);
    log_error("upgrade failed: %s. The earlier program cannot be run either: %s", cause,
              strerror(errno));
    _exit(EXIT_FAILURE);
}
