/* etcd v3. Its JSON leaves out whatever is empty, zero or false, and has numbers as strings. */
#include "base64.h"
#include "gateway.h"
#include "replies.h"

static json_t *encode_key(const char *key)
{
    return base64_encode(key, strlen(key));
}

/* Gives the reply, and in it the one record. */
static mw_status look_up(gateway *etcd, const char *key, bool keys_only, json_t **reply,
                         const json_t **record)
{
    mw_status status = gateway_call(
        etcd, "kv/range", json_pack("{s:o, s:b}", "key", encode_key(key), "keys_only", keys_only),
        SAFE_TO_REPEAT, reply);
    *record = etcd_record_in(*reply);
    return status == MW_OK && !*record ? MW_ERR_NOT_FOUND : status;
}

static mw_status etcd_get(void *store, const char *key, char **value, size_t *bytes)
{
    gateway *etcd = store;
    json_t *reply = NULL;
    const json_t *record = NULL;
    mw_status status = look_up(etcd, key, false, &reply, &record);
    if (status == MW_OK)
        status = etcd_read_value(etcd->web.config, record, value, bytes);
    json_decref(reply);
    return status;
}

/* A lease for each write keeps no state here. The one before it simply runs out. */
static mw_status grant_lease(gateway *etcd, int64_t lifetime_ms, json_t **lease)
{
    json_t *reply = NULL;
    json_int_t seconds = (lifetime_ms - 1) / 1000 + 1;
    mw_status status = gateway_call(etcd, "lease/grant", json_pack("{s:I}", "TTL", seconds),
                                    SAFE_TO_REPEAT, &reply);
    *lease = json_incref(json_object_get(reply, "ID"));
    json_decref(reply);
    if (status == MW_OK && !*lease)
        return store_fail(etcd->web.config, MW_ERR_METADATA, "it granted no lease");
    return status;
}

static json_t *comparisons_of(const mw_change *change)
{
    if (change->condition == MW_IF_ABSENT)
        return json_pack("[{s:o, s:s, s:s}]", "key", encode_key(change->key), "target", "CREATE",
                         "create_revision", "0");
    if (change->condition == MW_IF_EQUAL)
        return json_pack("[{s:o, s:s, s:o}]", "key", encode_key(change->key), "target", "VALUE",
                         "value", base64_encode(change->expected, change->expected_bytes));
    return json_array();
}

static json_t *operation_of(const mw_change *change, json_t *lease)
{
    if (!change->value)
        return json_pack("{s:{s:o}}", "request_delete_range", "key", encode_key(change->key));
    return json_pack("{s:{s:o, s:o, s:O*}}", "request_put", "key", encode_key(change->key), "value",
                     base64_encode(change->value, change->bytes), "lease", lease);
}

static mw_status etcd_change(void *store, const mw_change *change)
{
    json_t *lease = NULL;
    json_t *reply = NULL;
    mw_status status =
        change->lifetime_ms > 0 ? grant_lease(store, change->lifetime_ms, &lease) : MW_OK;
    if (status == MW_OK)
        status =
            gateway_call(store, "kv/txn",
                         json_pack("{s:o, s:[o]}", "compare", comparisons_of(change), "success",
                                   operation_of(change, lease)),
                         change->condition == MW_ALWAYS ? SAFE_TO_REPEAT : AT_MOST_ONCE, &reply);
    if (status == MW_OK && !json_is_true(json_object_get(reply, "succeeded")))
        status = MW_ERR_CONFLICT;
    json_decref(reply);
    json_decref(lease);
    return status;
}

static mw_status etcd_renew(void *store, const char *key, int64_t lifetime_ms)
{
    (void)lifetime_ms; /* the lease knows it */
    json_t *found = NULL;
    json_t *reply = NULL;
    const json_t *record = NULL;
    mw_status status = look_up(store, key, true, &found, &record);
    json_t *lease = json_object_get(record, "lease");
    if (lease) {
        status = gateway_call(store, "lease/keepalive", json_pack("{s:O}", "ID", lease),
                              SAFE_TO_REPEAT, &reply);
        /* A lease that has just run out is no error there, only without a TTL. */
        if (status == MW_OK && !json_object_get(json_object_get(reply, "result"), "TTL"))
            status = MW_ERR_NOT_FOUND;
    }
    json_decref(reply);
    json_decref(found);
    return status;
}

static void etcd_close(void *store)
{
    gateway_close(store);
    free(store);
}

static mw_status etcd_open(const mw_store_config *config, void **opened)
{
    gateway *etcd = calloc(1, sizeof *etcd);
    if (!etcd)
        return store_no_memory(config);
    json_t *reply = NULL;
    mw_status status = gateway_open(etcd, config);
    if (status == MW_OK) /* Not a read, since the user's role may cover only some keys. */
        status = gateway_call(etcd, "cluster/member/list", json_object(), SAFE_TO_REPEAT, &reply);
    json_decref(reply);
    if (status == MW_OK)
        *opened = etcd;
    else
        etcd_close(etcd);
    return status;
}

const mw_store_ops mw_module = {sizeof mw_module, MW_MODULE_VERSION, etcd_open, etcd_close,
                                etcd_get,         etcd_change,       etcd_renew};
