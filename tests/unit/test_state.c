/* The journal, written and read back within one process. No server is contacted. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "client/unwritten.h"
#include "config/file.h"
#include "config/load.h"
#include "map/maps.h"
#include "state/journal.h"
#include "state/old_release.h"
#include "state/recorder.h"
#include "state/state.h"
#include "unit.h"

enum { BOOT = 1, OTHER_BOOT = 2, MARK_TOKEN = 1234, BLANKET_TOKEN = 77, EXPIRES_BY = 2000000000 };
enum { PROXY_ID = 4711, SPACE = 7, OLD_SNAPSHOT = 6 };
#define HOUR (3600 * SECOND)

#define COMMON                                                                       \
    "[pool sessions]\nprefix = s:\nfailover = 1m\ndistribution = modula\n"           \
    "hash = crc32a\nserver = 127.0.0.1:4\nserver = /run/five\nserver = six.test:6\n" \
    "[pool main]\nhandover = 1h\nreplicas = 2\nvnodes = 8\nhash = siphash\n"         \
    "hash_key = 00112233445566778899aabbccddeeff\nhash_tag = {}\nhash_skip_prefix = app:\n"
#define ONE "server = 127.0.0.1:1 name=one weight=2.5 zone=x\n"
#define TWO "server = [::1]:2 zone=y\n"
#define THREE "server = 127.0.0.1:3 zone=y\n"

/* On a disk, its thousands of syncs would take a minute. */
static char folder[] = "/dev/shm/mcring-state-XXXXXX";
static char *journal;
static struct snapshot *current;
static struct event_base *base;

static void set_up(void)
{
    ck_assert(mkdtemp(folder));
    journal = xasprintf("%s/journal", folder);
    log_set_level(LEVEL_ERROR);
    missed_set_limit(SIZE_MAX);
    base = event_base_new();
}

static void tear_down(void)
{
    const char *names[] = {"journal", "journal.damaged", "lock"};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        char *path = xasprintf("%s/%s", folder, names[i]);
        unlink(path);
        free(path);
    }
    ck_assert_int_eq(rmdir(folder), 0);
    free(journal);
    event_base_free(base);
}

static struct layout *layout_of(const char *text)
{
    struct config_report report = {0};
    struct config *config = config_parse("test.ini", text, strlen(text), &report);
    ck_assert_msg(config, "%s", report.errors[0]);
    struct layout *layout = layout_build(config, NULL);
    config_release(config);
    config_report_free(&report);
    return layout;
}

/* Returns the id that the journal has vouched for, or 0. `first` may be NULL. */
static uint32_t start_with(uint64_t boot, struct map *first)
{
    struct layout *layout = layout_of(COMMON ONE TWO);
    ck_assert(state_open(folder, boot));
    uint32_t id = state_proxy_id();
    maps_start(base, layout->config, first ? PROXY_ID : id, NULL);
    state_restore(layout->config);
    if (first)
        maps_remember(NULL, first, 0);
    maps_want(layout, false);
    current = maps_build(NULL);
    state_save_snapshot(current);
    layout_release(layout);
    return id;
}

static uint32_t start(uint64_t boot)
{
    return start_with(boot, NULL);
}

static void end(void (*ending)(void))
{
    ending();
    snapshot_free(current);
    maps_stop();
    ck_assert(!servers_next(NULL) && missed_bytes() == 0);
}

static void wait_for_writer(void)
{
    while (unwritten.written != unwritten.noted || journal_size() == 0)
        usleep(100);
}

static struct server *server_at(const char *text)
{
    struct address address;
    ck_assert(!address_parse(&address, text) && server_find(&address));
    return server_find(&address);
}

static struct ledger *ledger_at(const char *address)
{
    return server_at(address)->ledger;
}

static void add_record(const char *address, const char *key, struct missed_record record)
{
    ck_assert(missed_add(&ledger_at(address)->missed, key, strlen(key), record));
}

static void remove_record(struct missed *missed, const char *key)
{
    struct missed_record record;
    if (missed_find(missed, key, strlen(key), &record))
        missed_remove(missed, key, strlen(key), record.stamp);
}

static struct endpoint endpoint_of(const char *text)
{
    struct address address;
    struct endpoint endpoint;
    ck_assert(!address_parse(&address, text) && address_to_endpoint(&address, &endpoint));
    return endpoint;
}

static json_t *pools_of(const char *text)
{
    struct layout *layout = layout_of(text);
    json_t *pools = placement_of(layout);
    layout_release(layout);
    return pools;
}

/* The recorded file of version 2 is what this left. That of version 1 is from a similar life. */
static void live_a_life(void)
{
    json_t *before = pools_of(COMMON ONE TWO THREE);
    json_t *after = pools_of(COMMON ONE TWO);
    struct map *map = map_new(before, SECOND);
    map_begin_change(map, after);
    map_advance(map);
    map_advance(map);
    ck_assert_uint_eq(start_with(BOOT, map), 0);
    struct endpoint six = endpoint_of("127.0.0.6:6");
    server_set_answer(server_at("six.test:6"), &six);

    json_t *kept = json_pack("[{s:o}]", "pools", before);
    old_copies_add(server_at("[::1]:2"), MARK_TOKEN, kept);
    old_copies_add(server_at("/run/five"), BLANKET_TOKEN, NULL);
    state_save_maps();
    json_decref(kept);
    json_decref(after);
    ledger_miss_flush(ledger_at("127.0.0.1:3"));
    add_record("127.0.0.1:4", "s:\xe9lent", (struct missed_record){.space = SPACE});
    add_record("127.0.0.1:4", "s:\xe9touched", (struct missed_record){.expires_by = EXPIRES_BY});
    add_record("127.0.0.1:4", "s:cleaned", (struct missed_record){0});
    remove_record(&ledger_at("127.0.0.1:4")->missed, "s:cleaned");
    wait_for_writer();
}

static void assert_placed_as(const struct layout *layout, const char *text)
{
    struct layout *wanted = layout_of(text);
    ck_assert_uint_eq(layout->pool_count, wanted->pool_count);
    for (size_t i = 0; i < wanted->pool_count; i++) {
        ck_assert(pool_placed_alike(&wanted->pools[i], wanted, layout));
        ck_assert_uint_eq(layout->pools[i].config->failover, wanted->pools[i].config->failover);
        for (size_t j = 0; j < wanted->pools[i].node_count; j++)
            ck_assert_str_eq(layout->pools[i].nodes[j].name, wanted->pools[i].nodes[j].name);
    }
    layout_release(wanted);
}

static void assert_hides_up_to(const char *address, unsigned token)
{
    char *text = old_copies_write();
    char *mark = xasprintf("[\"%s\",%u]", address, token);
    ck_assert(ledger_at(address)->old_copies && strstr(text, mark));
    free(mark);
    free(text);
}

static void assert_all_is_back(void)
{
    assert_placed_as(current->layout, COMMON ONE TWO);
    const struct handover *handover = &current->handovers[1];
    ck_assert(!current->handovers[0].progress && handover->phase == HANDOVER_MOVING);
    ck_assert(handover->previous_count == 1 && handover->server_count == 3);
    assert_placed_as(handover->previous[0], COMMON ONE TWO THREE);

    struct ledger *four = ledger_at("127.0.0.1:4");
    struct missed_record record;
    ck_assert(four->missed.count == 2 && four->abandoned.count == 1 &&
              !ledger_has_untold_loss(four));
    ck_assert(missed_find(&four->missed, "s:\xe9touched", 10, &record));
    ck_assert_uint_eq(record.expires_by, EXPIRES_BY);
    struct ledger *three = ledger_at("127.0.0.1:3");
    ck_assert(three->losses.has_flush && ledger_has_untold_loss(three));
    ck_assert_uint_eq(ledger_at("127.0.0.1:1")->abandoned.count, 0);
    assert_hides_up_to("[::1]:2", MARK_TOKEN);
    assert_hides_up_to("/run/five", BLANKET_TOKEN);

    struct endpoint six = endpoint_of("127.0.0.6:6");
    ck_assert_mem_eq(&server_at("six.test:6")->endpoint.storage, &six.storage, six.length);
}

static void write_journal(struct span bytes)
{
    unlink(journal);
    FILE *file = allocated(fopen(journal, "we"));
    ck_assert_uint_eq(fwrite(bytes.start, 1, bytes.length, file), bytes.length);
    fclose(file);
}

static char *read_fixture(int version, size_t *length)
{
    char *path = xasprintf("%s/tests/unit/data/state-%d.journal",
                           getenv("srcdir") ? getenv("srcdir") : ".", version);
    char *bytes = file_read(path, length);
    ck_assert_msg(bytes, "cannot read %s", path);
    free(path);
    return bytes;
}

static void install_fixture(int version)
{
    size_t length;
    char *bytes = read_fixture(version, &length);
    write_journal((struct span){bytes, length});
    free(bytes);
}

struct forgery {
    struct encoder entries;
    unsigned seed; /* 0 changes no entry */
};

static bool forge_entry(const struct entry *entry, void *context)
{
    struct forgery *forgery = context;
    format_add_entry(&forgery->entries, entry);
    if (forgery->seed && ((int)entry->kind == OLD_SNAPSHOT || entry->kind == ENTRY_MAP ||
                          entry->kind == ENTRY_OLD_COPIES)) {
        size_t back = 1 + (size_t)rand_r(&forgery->seed) % entry->bytes.length;
        int noise = rand_r(&forgery->seed);
        forgery->entries.bytes[forgery->entries.length - back] =
            (char)((int)entry->kind == OLD_SNAPSHOT ? noise % 16 : '0' + noise % 10);
    }
    return true;
}

/* Writes it again, with good checksums. Its writer's clock read 0 that long ago. */
static void forge_journal(unsigned seed, uint64_t ago)
{
    struct forgery forgery = {.seed = seed};
    struct seal seal;
    FILE *file = allocated(fopen(journal, "r+e"));
    ck_assert(format_read_header(file, &seal) == HEADER_GOOD);
    ck_assert(format_read_entries(file, &seal, forge_entry, &forgery));
    seal.epoch = (uint64_t)time(NULL) * SECOND - ago;
    seal.length = FORMAT_HEADER_SIZE;
    ck_assert(format_write_entries(fileno(file), &seal.length, encoder_span(&forgery.entries)));
    ck_assert(format_write_header(fileno(file), &seal));
    fclose(file);
    encoder_free(&forgery.entries);
}

START_TEST(a_recorded_journal_loads_whole_and_is_written_again_whole)
{
    install_fixture(_i);
    if (_i == 1)
        forge_journal(0, 0);
    ck_assert_uint_eq(start(OTHER_BOOT), _i == 1 ? 0 : PROXY_ID);
    assert_all_is_back();
    uint32_t id = identity.id;
    end(state_release);
    ck_assert_uint_eq(start(OTHER_BOOT), id);
    assert_all_is_back();
    end(state_release);
}

START_TEST(a_handover_of_version_1_that_ended_while_the_machine_was_off_is_over)
{
    install_fixture(1);
    forge_journal(0, HOUR * 24 * 365);
    start(OTHER_BOOT);
    ck_assert(!current->handovers[1].progress);
    end(state_release);
}

/* RECORD_TO=FILE keeps the journal, to pin a new version. */
START_TEST(what_is_written_today_loads_whole)
{
    live_a_life();
    end(state_close);
    const char *recording = getenv("RECORD_TO");
    ck_assert(!recording || link(journal, recording) == 0);
    ck_assert_uint_eq(start(OTHER_BOOT), PROXY_ID);
    assert_all_is_back();
    struct missed_record record;
    ck_assert(missed_find(&ledger_at("127.0.0.1:4")->missed, "s:\xe9lent", 7, &record));
    ck_assert_uint_eq(record.space, SPACE);
    end(state_release);
}

/* A failed write costs its key at every server, and one that has skipped a server does not. */
START_TEST(a_write_that_has_succeeded_does_not_come_back_as_a_failed_one)
{
    live_a_life();
    add_record("127.0.0.1:1", "skipped", (struct missed_record){.origin = MISSED_LOCAL});
    add_record("127.0.0.1:1", "failed", (struct missed_record){.origin = MISSED_LOCAL});
    add_record("127.0.0.1:1", "failed", (struct missed_record){.origin = MISSED_OWN});
    wait_for_writer();
    end(state_release);
    start(BOOT);
    struct missed *missed = &ledger_at("127.0.0.1:1")->missed;
    struct missed_record record;
    ck_assert(missed_find(missed, "skipped", 7, &record) && record.origin == MISSED_LOCAL);
    ck_assert(missed_find(missed, "failed", 6, &record) && record.origin == MISSED_OWN);
    end(state_release);
}

START_TEST(records_that_a_cleaning_has_replaced_do_not_come_back)
{
    live_a_life();
    struct ledger *four = ledger_at("127.0.0.1:4");
    ledger_lose_track(four);
    missed_drain(&four->missed);
    ledger_note_told(four, four->losses.count);
    state_save_maps();
    end(state_release);
    ck_assert_uint_eq(start(BOOT), PROXY_ID);
    ck_assert(ledger_at("127.0.0.1:4")->missed.count == 0);
    ck_assert(!ledger_has_untold_loss(ledger_at("127.0.0.1:4")));
    end(state_release);
}

static void assert_not_whole(struct span bytes)
{
    write_journal(bytes);
    ck_assert(state_open(folder, BOOT));
    ck_assert_uint_eq(state_proxy_id(), 0);
    state_release();
}

static void assert_flips_are_noticed(char *bytes, size_t from, size_t length)
{
    for (size_t i = from; i < length; i++) {
        char original = bytes[i];
        bytes[i] = (char)(original ^ 1 << i % 8);
        assert_not_whole((struct span){bytes, length});
        bytes[i] = original;
    }
}

START_TEST(every_cut_and_flipped_byte_of_a_closed_journal_is_noticed)
{
    size_t length;
    char *bytes = read_fixture(FORMAT_VERSION, &length);
    for (size_t cut = 0; cut < length; cut++)
        assert_not_whole((struct span){bytes, cut});
    assert_flips_are_noticed(bytes, 0, length);
    free(bytes);
}

START_TEST(a_torn_tail_loses_only_its_own_write)
{
    enum { WRITES = 4 };
    live_a_life();
    size_t ends[WRITES + 1] = {journal_size()};
    for (int i = 1; i <= WRITES; i++) {
        add_record("127.0.0.1:1", (char[]){(char)('a' + i), 0}, (struct missed_record){0});
        wait_for_writer();
        ends[i] = journal_size();
    }
    end(state_release);

    size_t length;
    char *bytes = allocated(file_read(journal, &length));
    ck_assert_uint_eq(length, ends[WRITES]);
    for (size_t cut = ends[0], whole = 0; cut <= length; cut++) {
        whole += cut == ends[whole + 1];
        write_journal((struct span){bytes, cut});
        ck_assert_uint_eq(start(BOOT), PROXY_ID);
        ck_assert_uint_eq(ledger_at("127.0.0.1:1")->missed.count, whole);
        end(state_release);
    }
    assert_flips_are_noticed(bytes, ends[0], length);

    bytes[length - 1] ^= 1;
    write_journal((struct span){bytes, length});
    ck_assert_uint_eq(start(BOOT), 0);
    ck_assert_uint_eq(ledger_at("127.0.0.1:1")->missed.count, WRITES - 1);
    end(state_release);
    free(bytes);
}

START_TEST(nonsense_under_good_checksums_does_no_harm)
{
    enum { SEEDS = 500 };
    unsigned handovers = 0;
    for (unsigned seed = 1; seed <= SEEDS; seed++) {
        install_fixture(_i);
        forge_journal(seed, 0);
        start(OTHER_BOOT);
        handovers += current->parts[0].history.other_count > 0;
        end(state_release);
    }
    ck_assert(handovers > 0 && handovers < SEEDS);
}

enum { CHURN_KEYS = 50000 };
static _Atomic bool churn_ends;
static _Atomic unsigned churn_steps;
static bool on_record[CHURN_KEYS];

static void *churn(void *missed)
{
    for (unsigned seed = 1; !churn_ends; churn_steps++) {
        int number = rand_r(&seed) % CHURN_KEYS;
        char key[16];
        size_t length = (size_t)sprintf(key, "%d", number);
        on_record[number] = !on_record[number];
        if (on_record[number])
            missed_add(missed, key, length, (struct missed_record){0});
        else
            remove_record(missed, key);
    }
    return NULL;
}

START_TEST(records_that_change_during_a_compaction_are_kept)
{
    live_a_life();
    pthread_t thread;
    ck_assert(!pthread_create(&thread, NULL, churn, &server_at("127.0.0.1:1")->ledger->missed));
    while (churn_steps < 4 * CHURN_KEYS) {
        journal_begin_draft();
        recorder_state_all(current, journal_add);
        journal_end_draft();
    }
    churn_ends = true;
    pthread_join(thread, NULL);
    end(state_release);

    ck_assert(start(BOOT));
    struct missed *missed = &server_at("127.0.0.1:1")->ledger->missed;
    int wrong = 0;
    for (int number = 0; number < CHURN_KEYS; number++) {
        char key[16];
        size_t length = (size_t)sprintf(key, "%d", number);
        wrong += missed_find(missed, key, length, &(struct missed_record){0}) != on_record[number];
    }
    ck_assert_int_eq(wrong, 0);
    end(state_release);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, a_recorded_journal_loads_whole_and_is_written_again_whole, 1,
                        FORMAT_VERSION + 1);
    tcase_add_test(tests, a_handover_of_version_1_that_ended_while_the_machine_was_off_is_over);
    tcase_add_test(tests, what_is_written_today_loads_whole);
    tcase_add_test(tests, records_that_a_cleaning_has_replaced_do_not_come_back);
    tcase_add_test(tests, a_write_that_has_succeeded_does_not_come_back_as_a_failed_one);
    tcase_add_test(tests, every_cut_and_flipped_byte_of_a_closed_journal_is_noticed);
    tcase_add_test(tests, a_torn_tail_loses_only_its_own_write);
    tcase_add_loop_test(tests, nonsense_under_good_checksums_does_no_harm, 1, FORMAT_VERSION + 1);
    tcase_add_test(tests, records_that_change_during_a_compaction_are_kept);
}
