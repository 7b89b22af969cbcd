/* The calls that tell of transports and peers. */
#include "adapter.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

static bool is_available(const char *protocol)
{
    char *text = NULL;
    json_t *description = mw_describe(&text) == MW_OK ? json_loads(text, 0, NULL) : NULL;
    mw_free(text);
    const json_t *transports = json_object_get(description, "transports");
    bool available = false;
    for (size_t i = 0; i < json_array_size(transports); i++) {
        const json_t *each = json_array_get(transports, i);
        if (strcmp(json_string_value(json_object_get(each, "name")), protocol) == 0)
            available = json_is_true(json_object_get(each, "available"));
    }
    json_decref(description);
    return available;
}

transport_t installTransport(transfer_engine_t engine, const char *proto, void **args)
{
    (void)args;
    if (!proto)
        return mw_fail(NULL, "installTransport has no protocol");
    te_adapter *adapter = te_enter(engine);
    if (!adapter)
        return NULL;
    te_leave(adapter, 0);
    if (!is_available(proto)) {
        char warning[160];
        snprintf(warning, sizeof warning,
                 "protocol \"%.32s\" is not available, so transfers use shared memory or TCP",
                 proto);
        mw_log_line(MW_LOG_WARNING, warning);
    }
    return engine; /* no call takes a transport_t, so it need only differ from NULL */
}

int getNicLoadStats(transfer_engine_t engine, nic_load_stat_t *stats, size_t *count)
{
    te_adapter *adapter = stats && count ? te_enter(engine) : NULL;
    if (!adapter)
        return -1;
    *count = 0; /* Moonwire uses no RDMA card */
    return te_leave(adapter, 0);
}

static void add_link(void *links, const mw_counters *row)
{
    json_array_append_new(links, json_pack("{s:s, s:s, s:s, s:I, s:I}", "peer", row->peer,
                                           "transport", row->transport, "direction",
                                           row->inbound ? "inbound" : "outbound", "bytes_read",
                                           (json_int_t)row->bytes_read, "bytes_written",
                                           (json_int_t)row->bytes_written));
}

static mw_status show_as_json(mw_engine engine, FILE *out)
{
    json_t *links = json_array();
    mw_status status = mw_engine_counters(engine, add_link, links);
    json_dumpf(links, out, JSON_COMPACT);
    json_decref(links);
    return status;
}

static void print_link(void *out, const mw_counters *row)
{
    fprintf(out, "%s %s over %s: %ju bytes read, %ju written\n", row->inbound ? "from" : "to",
            row->peer, row->transport, (uintmax_t)row->bytes_read, (uintmax_t)row->bytes_written);
}

int showLinks(transfer_engine_t engine, char *buf_out, size_t buf_len, int json)
{
    te_adapter *adapter = buf_out && buf_len > 0 ? te_enter(engine) : NULL;
    if (!adapter)
        return -1;
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return te_leave(adapter, mw_fail(-1, "out of memory for the list of links"));
    te_code code = te_report(json ? show_as_json(adapter->engine, out)
                                  : mw_engine_counters(adapter->engine, print_link, out));
    fclose(out);
    mw_copy_text(buf_out, buf_len, text ? text : "");
    free(text);
    return te_leave(adapter, code == TE_OK ? 0 : -1);
}
