/* Mooncake's HTTP metadata interface, with lifetimes, conditions and a secret. */
#include "gate.h"
#include "metadata/records.h"
#include "service/daemon.h"

#include <stdlib.h>

enum { MOST_CONNECTIONS = 16384, MOST_LIFETIME_DIGITS = 12 };
enum { HTTP_TOO_LARGE = 413 }; /* whose name depends on the version of libmicrohttpd */

typedef struct server {
    const mw_server_config *config;
    struct MHD_Daemon *daemon;
    records table;
    gate *door; /* NULL without a secret */
} server;

typedef struct verdict {
    unsigned code;
    const char *text;
    const record *found; /* in place of the text */
} verdict;

static const verdict not_found = {MHD_HTTP_NOT_FOUND, "metadata not found"};
static const verdict too_large = {HTTP_TOO_LARGE, "the value is over the size limit"};
static const verdict full = {MHD_HTTP_INSUFFICIENT_STORAGE,
                             "the server is full; raise --max_keys or --max_total_size"};

typedef struct upload {
    char *body;
    size_t bytes;
    const verdict *refusal; /* the rest is then discarded, since an answer must wait for it */
} upload;

static void discard(server *self, upload *incoming)
{
    self->table.bytes -= incoming->bytes;
    free(incoming->body);
    incoming->body = NULL;
    incoming->bytes = 0;
}

static void receive(server *self, upload *incoming, const char *data, size_t bytes)
{
    if (incoming->refusal)
        return;
    if (bytes > self->config->max_value_bytes - incoming->bytes) {
        incoming->refusal = &too_large;
    } else if (!records_reserve(&self->table, bytes)) {
        incoming->refusal = &full;
    } else {
        incoming->bytes += bytes;
        char *grown = realloc(incoming->body, incoming->bytes);
        if (grown) {
            memcpy(grown + incoming->bytes - bytes, data, bytes);
            incoming->body = grown;
            return;
        }
        incoming->refusal = &full;
    }
    discard(self, incoming);
}

/* ---- The methods ---------------------------------------------------------------------------- */

static bool meets_conditions(const request_head *head, const record *existing)
{
    if (*head->if_none_match && existing)
        return false;
    if (!*head->if_match || !existing)
        return !*head->if_match;
    char etag[ETAG_SIZE];
    format_etag(existing->value, existing->bytes, etag);
    return strcmp(head->if_match, etag) == 0 || strcmp(head->if_match, "*") == 0;
}

/* A Mooncake node counts on this refusal to learn that its name is taken. */
static bool takes_a_name(const request_head *head, const record *existing, const upload *incoming)
{
    return existing && !*head->if_match && strstr(head->key, "rpc_meta") &&
           (existing->bytes != incoming->bytes ||
            (incoming->body && memcmp(existing->value, incoming->body, incoming->bytes) != 0));
}

static verdict put(server *self, const request_head *head, int64_t lifetime_ms, upload *incoming)
{
    record *kept = records_put(&self->table, head->key, incoming->body, incoming->bytes);
    if (!kept)
        return full;
    *incoming = (upload){0};
    records_set_lifetime(&self->table, kept, lifetime_ms);
    return (verdict){MHD_HTTP_OK, "metadata updated"};
}

static verdict carry_out(server *self, const request_head *head, upload *incoming)
{
    size_t digits = strspn(head->lifetime, "0123456789");
    if (head->lifetime[digits] || digits > MOST_LIFETIME_DIGITS)
        return (verdict){MHD_HTTP_BAD_REQUEST, HEADER_LIFETIME " must be a whole number"};
    if (*head->if_none_match && strcmp(head->if_none_match, "*") != 0)
        return (verdict){MHD_HTTP_BAD_REQUEST, "If-None-Match must be *"};
    int64_t lifetime_ms = strtoll(head->lifetime, NULL, 10);
    record *existing = records_find(&self->table, head->key);
    if (!meets_conditions(head, existing))
        return (verdict){MHD_HTTP_PRECONDITION_FAILED, "the condition does not hold"};

    if (strcmp(head->method, "PUT") == 0)
        return takes_a_name(head, existing, incoming)
                   ? (verdict){MHD_HTTP_BAD_REQUEST, "Duplicate rpc_meta key not allowed"}
                   : put(self, head, lifetime_ms, incoming);
    if (!existing)
        return not_found;
    if (strcmp(head->method, "GET") == 0)
        return (verdict){MHD_HTTP_OK, .found = existing};
    if (strcmp(head->method, "PATCH") == 0) {
        records_set_lifetime(&self->table, existing, lifetime_ms);
        return (verdict){MHD_HTTP_OK, "metadata renewed"};
    }
    records_remove(&self->table, existing);
    return (verdict){MHD_HTTP_OK, "metadata deleted"};
}

/* ---- Requests ------------------------------------------------------------------------------- */

static const char *header(struct MHD_Connection *connection, const char *name)
{
    const char *value = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
    return value ? value : "";
}

static verdict judge(server *self, struct MHD_Connection *connection, const char *path,
                     const char *method, upload *incoming)
{
    if (strcmp(path, "/health") == 0)
        return (verdict){MHD_HTTP_OK, "OK"};
    if (strcmp(path, "/metadata") != 0)
        return (verdict){MHD_HTTP_NOT_FOUND, "the paths are /metadata and /health"};
    request_head head = {.method = method,
                         .if_match = header(connection, MHD_HTTP_HEADER_IF_MATCH),
                         .if_none_match = header(connection, MHD_HTTP_HEADER_IF_NONE_MATCH),
                         .lifetime = header(connection, HEADER_LIFETIME),
                         .nonce = header(connection, HEADER_NONCE)};
    bool renews = strcmp(method, "PATCH") == 0 && *head.lifetime;
    if (!renews && strcmp(method, "GET") != 0 && strcmp(method, "PUT") != 0 &&
        strcmp(method, "DELETE") != 0)
        return (verdict){MHD_HTTP_METHOD_NOT_ALLOWED, "method not allowed"};
    size_t key_bytes = 0;
    MHD_lookup_connection_value_n(connection, MHD_GET_ARGUMENT_KIND, "key", 3, &head.key,
                                  &key_bytes);
    if (!head.key || key_bytes == 0 || strlen(head.key) != key_bytes)
        return (verdict){MHD_HTTP_BAD_REQUEST, "give a key, with no NUL in it: /metadata?key=KEY"};
    if (key_bytes > MW_MAX_KEY_BYTES)
        return (verdict){MHD_HTTP_URI_TOO_LONG, "the key is over the limit of 1024 bytes"};
    if (incoming->refusal)
        return *incoming->refusal;
    if (self->door && !gate_admits(self->door, &head, header(connection, HEADER_PROOF),
                                   incoming->body, incoming->bytes))
        return (verdict){MHD_HTTP_UNAUTHORIZED, "it needs the same MOONWIRE_SECRET as the server"};
    return carry_out(self, &head, incoming);
}

static enum MHD_Result answer(server *self, struct MHD_Connection *connection, verdict result)
{
    const record *found = result.found;
    struct MHD_Response *response =
        found ? copied(found->value, found->bytes) : copied(result.text, strlen(result.text));
    if (!response)
        return MHD_NO;
    char etag[ETAG_SIZE];
    char nonce[NONCE_SIZE];
    MHD_add_response_header(response, HEADER_VERSION, "1");
    if (found) {
        format_etag(found->value, found->bytes, etag);
        MHD_add_response_header(response, MHD_HTTP_HEADER_ETAG, etag);
    }
    if (self->door && gate_issue(self->door, nonce))
        MHD_add_response_header(response, HEADER_NONCE, nonce);
    if (result.code == MHD_HTTP_UNAUTHORIZED)
        MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Moonwire");
    return respond(connection, result.code, found ? "application/json" : "text/plain", response);
}

/* Called when the head has come, for each piece of the body, and at its end. */
static enum MHD_Result handle(void *context, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *data,
                              size_t *bytes, void **state)
{
    (void)version;
    server *self = context;
    if (!*state) {
        const char *announced = header(connection, MHD_HTTP_HEADER_CONTENT_LENGTH);
        *state = calloc(1, sizeof(upload));
        if (*state && strtoull(announced, NULL, 10) > self->config->max_value_bytes)
            return answer(self, connection, too_large);
        return *state ? MHD_YES : MHD_NO;
    }
    if (*bytes == 0)
        return answer(self, connection, judge(self, connection, path, method, *state));
    receive(self, *state, data, *bytes);
    *bytes = 0;
    return MHD_YES;
}

static void completed(void *context, struct MHD_Connection *connection, void **state,
                      enum MHD_RequestTerminationCode how)
{
    (void)connection, (void)how;
    if (*state)
        discard(context, *state);
    free(*state);
}

static void stop(void *handle_of_server)
{
    server *self = handle_of_server;
    if (self->daemon)
        MHD_stop_daemon(self->daemon);
    records_destroy(&self->table);
    free(self->door);
    free(self);
}

static mw_status start(const mw_server_config *config, void **started)
{
    server *self = calloc(1, sizeof *self);
    gate *door = self && config->secret ? calloc(1, sizeof *door) : NULL;
    if (!self || (config->secret && !door)) {
        free(self);
        config->host->explain("out of memory for the server");
        return MW_ERR_NO_MEMORY;
    }
    *self = (server){.config = config, .door = door};
    if (door)
        door->config = config;
    records_init(&self->table, config);
    mw_status status =
        start_daemon(config, MOST_CONNECTIONS, handle, completed, self, &self->daemon);
    if (status == MW_OK)
        *started = self;
    else
        stop(self);
    return status;
}

const mw_server_ops mw_module = {sizeof mw_module, MW_MODULE_VERSION, start, stop};
