#include "upgrade/upgrade_state.h"

#include <alloca.h>
#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/log.h"
#include "state/format.h"

#define FILES_VARIABLE "MCRING_UPGRADE"
#define FAILURE_VARIABLE "MCRING_UPGRADE_FAILED"

enum { CAUSE_MAX = 2 * PATH_MAX };

static_assert(FORMAT_VERSION == 2, "a new journal needs a new UPGRADE_STATE_VERSION");

static bool write_all(int file, const struct encoder *bytes)
{
    ssize_t count = 0;
    for (size_t done = 0; done < bytes->length && count >= 0; done += (size_t)count)
        count = write(file, bytes->bytes + done, bytes->length - done);
    return count >= 0;
}

static bool write_number(int file, uint64_t number)
{
    struct encoder out = {0};
    encode_number(&out, number);
    bool written = write_all(file, &out);
    encoder_free(&out);
    return written;
}

bool upgrade_state_write(int file, const struct encoder parts[PART_COUNT])
{
    uint64_t sum = 0;
    bool written = write_number(file, UPGRADE_STATE_VERSION);
    for (size_t i = 0; written && i < PART_COUNT; i++) {
        sum = XXH3_64bits_withSeed(parts[i].bytes, parts[i].length, sum);
        written = write_number(file, parts[i].length) && write_all(file, &parts[i]);
    }
    return written && write_number(file, sum);
}

const char *upgrade_state_open(struct upgrade_state *state, int file)
{
    struct stat status;
    void *bytes = fstat(file, &status) == 0
                      ? mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0)
                      : MAP_FAILED;
    if (bytes == MAP_FAILED)
        return "the state is missing";
    state->mapping = (struct span){bytes, (size_t)status.st_size};
    struct decoder in = {.rest = state->mapping};
    uint64_t version = decode_number(&in);
    if (version < UPGRADE_STATE_OLDEST_VERSION || version > UPGRADE_STATE_VERSION)
        return "the state is of another version";
    uint64_t sum = 0;
    for (size_t i = 0; i < (version == 1 ? PART_PROGRESS : PART_COUNT); i++) {
        state->parts[i] = decode_bytes(&in);
        sum = XXH3_64bits_withSeed(state->parts[i].start, state->parts[i].length, sum);
    }
    return decode_number(&in) == sum && !in.failed ? NULL : "the state is damaged";
}

void upgrade_state_close(struct upgrade_state *state)
{
    munmap((void *)state->mapping.start, state->mapping.length);
    *state = (struct upgrade_state){0};
}

bool upgrade_find_files(struct exec_files *files)
{
    char *text = getenv(FILES_VARIABLE);
    const char *failure = getenv(FAILURE_VARIABLE);
    const char *rings = getenv(RINGS_VARIABLE);
    if (!text)
        return false;
    files->rings = rings ? (int)strtol(rings, NULL, 10) : -1;
    files->state = (int)strtol(text, &text, 10);
    files->program = (int)strtol(text, NULL, 10);
    files->failure = failure ? xstrdup(failure) : NULL;
    unsetenv(FILES_VARIABLE);
    unsetenv(RINGS_VARIABLE);
    unsetenv(FAILURE_VARIABLE);
    return true;
}

/* It allocates nothing, since the cause may be that memory has run out. */
void upgrade_exec(struct exec_files files, const char *path, char **argv, const char *cause)
{
    char descriptors[64], rings[64], failure[CAUSE_MAX];
    snprintf(descriptors, sizeof descriptors, FILES_VARIABLE "=%d %d", files.state, files.program);
    snprintf(rings, sizeof rings, RINGS_VARIABLE "=%d", files.rings);
    snprintf(failure, sizeof failure, FAILURE_VARIABLE "=%s", cause ? cause : "");
    size_t count = 0;
    while (environ[count])
        count++;
    char **environment = alloca((count + 4) * sizeof *environment);
    memcpy(environment, environ, count * sizeof *environ);
    environment[count] = descriptors;
    environment[count + 1] = rings;
    environment[count + 2] = cause ? failure : NULL;
    environment[count + 3] = NULL;
    execve(path, argv, environment);
}

void upgrade_exec_earlier(struct exec_files files, const char *cause, char **argv)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", files.program);
    upgrade_exec(files, path, argv, cause);
    log_error("upgrade failed: %s. The earlier program cannot be run either: %s", cause,
              strerror(errno));
    _exit(EXIT_FAILURE);
}
