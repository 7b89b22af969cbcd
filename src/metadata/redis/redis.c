/* Redis, through the calls that hiredis 0.14 and 1.x have in common. */
#include "address.h"
#include "metadata/module.h"
#include "refusal.h"

#include <errno.h>
#include <fcntl.h>
#include <hiredis.h>
#include <poll.h>
#include <stdarg.h>

enum { DEFAULT_PORT = 6379 };

typedef struct redis_store {
    const mw_store_config *config;
    redis_address address;
    redisContext *connection; /* NULL between a failure and the next call */
} redis_store;

/* The arguments: condition, expected value, whether to delete, value, lifetime. */
static const char change_script[] =
    "local old = redis.call('GET', KEYS[1]) "
    "if (ARGV[1] == '1' and old) or (ARGV[1] == '2' and old ~= ARGV[2]) then return 0 end "
    "if ARGV[3] == '1' then redis.call('DEL', KEYS[1]) "
    "elseif ARGV[5] == '0' then redis.call('SET', KEYS[1], ARGV[4]) "
    "else redis.call('SET', KEYS[1], ARGV[4], 'PX', ARGV[5]) end "
    "return 1";

_Static_assert(MW_IF_ABSENT == 1 && MW_IF_EQUAL == 2, "the script has these numbers");

static void hang_up(redis_store *store)
{
    if (store->connection)
        redisFree(store->connection);
    store->connection = NULL;
}

static mw_status lost(redis_store *store, const char *remedy)
{
    bool silent = store->connection->err == REDIS_ERR_IO && errno == EAGAIN;
    store->config->host->explain(
        "%s%s", silent ? "no answer within metadata_timeout" : store->connection->errstr, remedy);
    hang_up(store);
    return MW_ERR_METADATA;
}

/* With `kept`, gives the reply, which the caller frees. */
static mw_status ask(redis_store *store, redisReply **kept, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    redisReply *reply = redisvCommand(store->connection, format, arguments);
    va_end(arguments);
    if (!reply)
        return lost(store, "");
    mw_status status = MW_OK;
    if (reply->type == REDIS_REPLY_ERROR)
        status = redis_read_refusal(store->config, reply->str, strncmp(format, "AUTH", 4) == 0);
    if (status == MW_OK && kept)
        *kept = reply;
    else
        freeReplyObject(reply);
    return status;
}

static mw_status log_in(redis_store *store)
{
    const mw_store_config *config = store->config;
    const char *user = store_credential(config, config->user, "redis_user");
    const char *password = store_credential(config, config->password, "redis_password");
    mw_status status = MW_OK;
    if (*password)
        status = *user ? ask(store, NULL, "AUTH %s %s", user, password)
                       : ask(store, NULL, "AUTH %s", password);
    if (status != MW_OK)
        return status;
    return store->address.database ? ask(store, NULL, "SELECT %ld", store->address.database)
                                   : ask(store, NULL, "PING");
}

static mw_status connect_if_needed(redis_store *store)
{
    /* Anything to read between calls means that the server has closed it. Finding that out now
     * spares us sending a change twice. */
    if (store->connection && poll(&(struct pollfd){store->connection->fd, POLLIN, 0}, 1, 0) == 0)
        return MW_OK;
    hang_up(store);
    int64_t timeout_ms = store->config->timeout_ms;
    struct timeval timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000};
    store->connection =
        redisConnectWithTimeout(store->address.host, (int)store->address.port, timeout);
    if (!store->connection)
        return store_no_memory(store->config);
    if (store->connection->err || redisSetTimeout(store->connection, timeout) != REDIS_OK)
        return lost(store, "; check that the server runs");
    fcntl(store->connection->fd, F_SETFD, FD_CLOEXEC);
    mw_status status = log_in(store);
    if (status != MW_OK)
        hang_up(store);
    return status;
}

static mw_status redis_get(void *handle, const char *key, char **value, size_t *bytes)
{
    redis_store *store = handle;
    redisReply *reply = NULL;
    mw_status status = connect_if_needed(store);
    if (status == MW_OK)
        status = ask(store, &reply, "GET %s", key);
    if (status != MW_OK)
        return status;
    if (reply->type != REDIS_REPLY_STRING) {
        status = MW_ERR_NOT_FOUND;
    } else if ((*value = calloc(1, reply->len + 1))) {
        memcpy(*value, reply->str, reply->len);
        *bytes = reply->len;
    } else {
        status = store_no_memory(store->config);
    }
    freeReplyObject(reply);
    return status;
}

/* For the commands that answer 1 or 0. */
static mw_status judge(mw_status status, redisReply *reply, mw_status for_zero)
{
    if (status != MW_OK)
        return status;
    bool done = reply->type == REDIS_REPLY_INTEGER && reply->integer == 1;
    freeReplyObject(reply);
    return done ? MW_OK : for_zero;
}

static mw_status redis_change(void *store, const mw_change *change)
{
    redisReply *reply = NULL;
    mw_status status = connect_if_needed(store);
    if (status == MW_OK)
        status =
            ask(store, &reply, "EVAL %s 1 %s %d %b %d %b %lld", change_script, change->key,
                (int)change->condition, change->expected, change->expected_bytes, !change->value,
                change->value ? change->value : "", change->bytes, (long long)change->lifetime_ms);
    return judge(status, reply, MW_ERR_CONFLICT);
}

static mw_status redis_renew(void *store, const char *key, int64_t lifetime_ms)
{
    redisReply *reply = NULL;
    mw_status status = connect_if_needed(store);
    if (status == MW_OK)
        status = ask(store, &reply, "PEXPIRE %s %lld", key, (long long)lifetime_ms);
    return judge(status, reply, MW_ERR_NOT_FOUND);
}

static void redis_close(void *store)
{
    hang_up(store);
    free(store);
}

static mw_status redis_open(const mw_store_config *config, void **opened)
{
    if (strcmp(config->scheme, "redis") != 0)
        return store_fail(config, MW_ERR_UNSUPPORTED, "Redis over TLS is not supported");
    redis_store *store = malloc(sizeof *store);
    if (!store)
        return store_no_memory(config);
    *store =
        (redis_store){.config = config,
                      .address = {.port = DEFAULT_PORT,
                                  .database = config->number_setting(config, "redis_database")}};
    mw_status status = redis_address_parse(config->address, &store->address)
                           ? connect_if_needed(store)
                           : store_fail(config, MW_ERR_INVALID, "write redis://host:port/database");
    if (status == MW_OK)
        *opened = store;
    else
        redis_close(store);
    return status;
}

const mw_store_ops mw_module = {sizeof mw_module, MW_MODULE_VERSION, redis_open, redis_close,
                                redis_get,        redis_change,      redis_renew};
