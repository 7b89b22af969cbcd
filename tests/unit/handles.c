#include "base/handles.h"
#include "support/check.h"

static void *publish_one(mw_handle_pool *pool, uint64_t *handle)
{
    void *object = NULL;
    assert_ok(mw_handle_create(pool, &object));
    *handle = mw_handle_publish(object);
    return object;
}

TEST(a_handle_goes_stale_while_its_object_lives_on_and_after_its_slot_is_reused)
{
    mw_handle_pool pool = MW_HANDLE_POOL("things", int, 10);
    uint64_t old = 0;
    uint64_t fresh = 0;
    void *object = publish_one(&pool, &old);
    assert_in_range(old, 1, INT64_MAX);
    assert_ptr_equal(mw_handle_acquire(&pool, old), object);
    assert_true(mw_handle_revoke(object));
    assert_false(mw_handle_revoke(object));
    assert_null(mw_handle_acquire(&pool, old));
    assert_false(mw_handle_release(object));
    assert_true(mw_handle_release(object));
    mw_handle_recycle(&pool, object);

    assert_ptr_equal(publish_one(&pool, &fresh), object);
    assert_null(mw_handle_acquire(&pool, old));
    mw_handle_pool_destroy(&pool);
}

TEST(a_pool_holds_its_capacity_and_no_more)
{
    enum { CAPACITY = 5000 };
    mw_handle_pool pool = MW_HANDLE_POOL("things", int, CAPACITY);
    static uint64_t handles[CAPACITY];
    for (int i = 0; i < CAPACITY; i++)
        *(int *)publish_one(&pool, &handles[i]) = i;
    for (int i = 0; i < CAPACITY; i++)
        assert_int_equal(*(int *)mw_handle_acquire(&pool, handles[i]), i);
    void *extra = NULL;
    assert_status(mw_handle_create(&pool, &extra), MW_ERR_LIMIT);
    assert_error_mentions("5000 things");
    mw_handle_pool_destroy(&pool);
}
