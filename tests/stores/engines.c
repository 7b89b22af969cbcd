/* Engines that find each other through the store, also as if one were a Mooncake node. */
#include "stores/stores.h"

#include <pthread.h>

enum { BYTES = 8 << 20 };

static struct {
    mw_engine a, b;
    uint8_t *local, *remote;
} scene;

static mw_status start(const char *name, const char *setting, mw_engine *engine)
{
    const char *settings[] = {setting, NULL};
    mw_engine_options options =
        MW_ENGINE_OPTIONS(.name = name, .metadata = store_url, .settings = settings);
    return mw_engine_create(&options, engine);
}

static void set_scene(const char *setting_of_a)
{
    scene.local = calloc(BYTES, 1);
    scene.remote = calloc(BYTES, 1);
    expect_races_on(scene.local, BYTES);
    expect_races_on(scene.remote, BYTES);
    for (size_t i = 0; i < BYTES; i++)
        scene.local[i] = i % 251 + 1;
    assert_ok(start("127.0.0.1", setting_of_a, &scene.a));
    assert_ok(start("127.0.0.2", NULL, &scene.b));
    assert_ok(mw_register(scene.a, scene.local, BYTES, MW_LOCAL_ONLY));
    assert_ok(mw_register(scene.b, scene.remote, BYTES / 2, MW_READ_WRITE));
    assert_ok(mw_register(scene.b, scene.remote + BYTES / 2, BYTES / 4, MW_READ_WRITE));
}

static int clear_scene(void **state)
{
    mw_engine_destroy(scene.a);
    mw_engine_destroy(scene.b);
    free(scene.local);
    free(scene.remote);
    memset(&scene, 0, sizeof scene);
    return 0;
}

#define SCENE_TEST(name) TEST_WITH(name, NULL, clear_scene)

static mw_entry entry_at(size_t offset, size_t length)
{
    return (mw_entry){scene.local + offset, (uintptr_t)scene.remote + offset, length};
}

static mw_status write_at(mw_peer peer, size_t offset, size_t length)
{
    mw_entry entry = entry_at(offset, length);
    return mw_write(scene.a, peer, &entry, 1);
}

static void assert_transport(mw_peer peer, const char *name)
{
    mw_peer_info info = peer_info(scene.a, peer);
    assert_string_equal(info.transport, name);
}

SCENE_TEST(an_engine_is_found_by_name_until_it_leaves)
{
    mw_peer peer = 0;
    mw_engine twin = 0;
    set_scene(NULL);
    assert_non_null(
        strstr(text_of("mooncake/rpc_meta/127.0.0.2"), "\"ip_or_host_name\":\"127.0.0.2\""));
    assert_status(start("127.0.0.2", NULL, &twin), MW_ERR_CONFLICT);
    assert_error_mentions("belongs to a live engine at 127.0.0.2:");
    assert_ok(mw_peer_open(scene.a, "127.0.0.2", &peer));
    assert_ok(write_at(peer, 0, 100));
    assert_transport(peer, "shm");
    assert_status(mw_peer_open(scene.a, "nobody", &peer), MW_ERR_NOT_FOUND);
    assert_error_mentions("rpc_meta/nobody");

    assert_ok(mw_engine_destroy(scene.b));
    assert_string_equal(text_of("mooncake/rpc_meta/127.0.0.2"), "(none)");
    assert_string_equal(text_of("mooncake/ram/127.0.0.2"), "(none)");
    assert_status(write_at(peer, 0, 100), MW_ERR_UNREACHABLE);
}

SCENE_TEST(malformed_records_are_named)
{
    static const char *const addresses[] = {
        "", "[]", "null", "{\"rpc_port\":1}",
        "{\"ip_or_host_name\":\"127.0.0.1\",\"rpc_port\":\"1\"}"};
    static const char *const descriptors[] = {
        "{", "null", "{}", "{\"protocol\":\"tcp\",\"buffers\":7}",
        "{\"protocol\":\"tcp\",\"buffers\":[{\"addr\":-1,\"length\":1}]}"};
    mw_peer peer = 0;
    set_scene(NULL);
    for (size_t i = 0; i < COUNT_OF(addresses) + COUNT_OF(descriptors); i++) {
        bool of_address = i < COUNT_OF(addresses);
        assert_ok(mw_store_change(store, &MW_CHANGE(.key = "mooncake/rpc_meta/bad")));
        assert_ok(put_text("mooncake/rpc_meta/bad",
                           of_address ? addresses[i]
                                      : "{\"ip_or_host_name\":\"127.0.0.1\",\"rpc_port\":1}"));
        assert_ok(put_text("mooncake/ram/bad", descriptors[i % COUNT_OF(descriptors)]));
        assert_status(mw_peer_open(scene.a, "bad", &peer), MW_ERR_METADATA);
        assert_error_mentions(of_address ? "rpc_meta/bad is malformed" : "ram/bad is malformed");
    }
}

/* ---- Both ends of Mooncake's protocol -------------------------------------------------------- */

/* Copies b's records without the member that gives it away, once they have `buffers` buffers. */
static void disguise(int buffers)
{
    char text[4096];
    for (int seen = -1, tries = 0; seen != buffers; sleep_ms(5)) {
        assert_true(tries++ < PATIENCE_MS / 5);
        snprintf(text, sizeof text, "%s", text_of("mooncake/ram/127.0.0.2"));
        seen = 0;
        for (const char *at = text; (at = strstr(at + 1, "\"addr\""));)
            seen++;
    }
    strstr(text, "\"moonwire\"")[1] = 'n';
    assert_ok(put_text("mooncake/ram/old", text));
    snprintf(text, sizeof text, "%s", text_of("mooncake/rpc_meta/127.0.0.2"));
    assert_ok(mw_store_change(store, &MW_CHANGE(.key = "mooncake/rpc_meta/old")));
    assert_ok(put_text("mooncake/rpc_meta/old", text));
}

static mw_peer open_disguised(const char *setting)
{
    if (getenv("MOONWIRE_SECRET"))
        skip();
    mw_peer peer = 0;
    set_scene(setting);
    disguise(2);
    assert_ok(mw_peer_open(scene.a, "old", &peer));
    assert_transport(peer, "mooncake");
    return peer;
}

static void move_everything(mw_peer peer, size_t entry_bytes)
{
    size_t registered = (size_t)BYTES / 4 * 3;
    size_t count = registered / entry_bytes;
    mw_entry *entries = malloc(count * sizeof *entries);
    for (size_t i = 0; i < count; i++) /* backwards, so that they do not merge */
        entries[i] = entry_at((count - 1 - i) * entry_bytes, entry_bytes);
    memset(scene.remote, 0, BYTES);
    assert_ok(mw_write(scene.a, peer, entries, count));
    assert_int_equal(memcmp(scene.remote, scene.local, registered), 0);
    memset(scene.local, 0, registered);
    assert_ok(mw_read(scene.a, peer, entries, count));
    assert_int_equal(memcmp(scene.remote, scene.local, registered), 0);
    assert_true(all_bytes_are(scene.remote + registered, 0, BYTES - registered));
    free(entries);
}

SCENE_TEST(mooncakes_version_2_moves_any_shape)
{
    mw_peer peer = open_disguised(NULL);
    move_everything(peer, 384);
    move_everything(peer, 6 * MIB); /* across two buffers */
    assert_true(total_counters(scene.b, true).connects <= 3);
}

SCENE_TEST(mooncakes_version_1_takes_a_connection_for_each_request)
{
    mw_peer peer = open_disguised("mooncake_tcp_version=1");
    move_everything(peer, 48 * KIB);
    move_everything(peer, 6 * MIB);
    assert_true(total_counters(scene.b, true).connects >= 256);
}

SCENE_TEST(a_mooncake_node_is_never_sent_a_range_that_it_has_not_published)
{
    mw_peer peer = open_disguised(NULL);
    mw_entry entries[] = {entry_at(0, 8), entry_at(BYTES - 8, 8), entry_at(100, 8)};
    assert_status(mw_write(scene.a, peer, entries, 3), MW_ERR_REMOTE_RANGE);
    assert_error_mentions("1 of 3 entries failed, first entry 1");
    assert_int_equal(total_counters(scene.b, true).spans_refused, 0);

    assert_ok(mw_register(scene.b, scene.remote + BYTES - 8, 8, MW_READ_WRITE));
    disguise(3);
    assert_ok(mw_write(scene.a, peer, entries, 3));
    assert_memory_equal(scene.remote + BYTES - 8, scene.local + BYTES - 8, 8);
}

SCENE_TEST(a_refusal_in_the_pipeline_fails_only_its_own_entry)
{
    mw_peer peer = open_disguised(NULL);
    assert_ok(mw_unregister(scene.b, scene.remote + BYTES / 2, 0, MW_FOREVER));
    for (size_t length = 8; length <= 2 * MIB; length *= 64) {
        mw_entry entries[] = {entry_at(0, 8), entry_at(BYTES / 2, length), entry_at(100, length)};
        for (mw_op op = MW_WRITE; op >= MW_READ; op--) {
            assert_status((op == MW_READ ? mw_read : mw_write)(scene.a, peer, entries, 3),
                          MW_ERR_REMOTE_RANGE);
            assert_error_mentions("1 of 3 entries failed, first entry 1");
        }
        assert_int_equal(memcmp(scene.remote + 100, scene.local + 100, length), 0);
    }
    assert_true(all_bytes_are(scene.remote + BYTES / 2, 0, BYTES / 2));
}

static void *write_and_notify(void *peer)
{
    size_t failures = 0;
    for (int i = 0; i < 40; i++) {
        mw_entry entry = entry_at(0, i % 2 ? 300 : 300 * KIB);
        failures +=
            mw_run(scene.a, &MW_REQUEST(.peer = *(mw_peer *)peer, .op = MW_WRITE, .entries = &entry,
                                        .entry_count = 1, .notification = "a\0\"\xc3\xa9",
                                        .notification_bytes = 5, .notification_label = "agent")) !=
            MW_OK;
    }
    return failures ? peer : NULL;
}

SCENE_TEST(notifications_to_a_mooncake_node_are_text_and_arrive_once)
{
    mw_peer peer = open_disguised(NULL);
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_create(&threads[i], NULL, write_and_notify, &peer);
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        void *failed = NULL;
        pthread_join(threads[i], &failed);
        assert_null(failed);
    }
    assert_status(mw_notify(scene.a, peer, "\xff", 1), MW_ERR_INVALID);
    assert_error_mentions("UTF-8");
    int count = 0;
    for (mw_notification *taken = NULL; mw_notification_take(scene.b, 0, &taken) == MW_OK;
         count++) {
        assert_string_equal(taken->label, "agent");
        assert_memory_equal(taken->data, "a\0\"\xc3\xa9", 6);
        mw_free(taken);
    }
    assert_int_equal(count, 160);
    assert_status(mw_disconnect(scene.a, "old", 0), MW_ERR_UNSUPPORTED);
}
