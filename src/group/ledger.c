#include "group/ledger.h"

#include "base/checksum.h"
#include "base/error.h"
#include "group/member.h"

#include <stdio.h>
#include <stdlib.h>

typedef enum verb { GET = 1, PUT, SWAP, RENEW } verb;

typedef struct operation {
    json_int_t verb;
    const char *key, *expected, *value;
    json_int_t lifetime_ms;
    json_int_t unless; /* the digest of a value that a GET need not give, or 0 */
} operation;

typedef struct open_question {
    mw_list node;
    uint64_t number;
    json_t *answer;
    mw_latch answered;
} open_question;

#define LOOK_AT_KEEPER (50 * MW_MILLISECOND)

/* Positive as a JSON integer. */
static uint64_t digest_of(const char *value)
{
    return mw_checksum(value, strlen(value), 0) >> 1 | 1;
}

void mw_ledger_init(mw_ledger *ledger)
{
    pthread_mutex_init(&ledger->lock, NULL);
    ledger->limits = (mw_server_config){.max_keys = MW_MIB, .max_total_bytes = 1024 * MW_MIB};
    records_init(&ledger->kept, &ledger->limits);
    mw_list_init(&ledger->questions);
}

void mw_ledger_destroy(mw_ledger *ledger)
{
    if (ledger->store)
        mw_store_close(ledger->store);
    if (ledger->lease_store)
        mw_store_close(ledger->lease_store);
    records_destroy(&ledger->kept);
    pthread_mutex_destroy(&ledger->lock);
}

/* ---- An external store ---------------------------------------------------------------------- */

static mw_status ask_store(const mw_ledger *ledger, const operation *op, char **value)
{
    size_t bytes = 0;
    if (op->verb == GET)
        return mw_store_get(ledger->store, op->key, value, &bytes);
    if (op->verb == RENEW)
        return mw_store_renew(ledger->lease_store, op->key, op->lifetime_ms);
    mw_change change =
        MW_CHANGE(.key = op->key, .value = op->value, .bytes = op->value ? strlen(op->value) : 0,
                  .lifetime_ms = op->lifetime_ms, .expected = op->expected,
                  .expected_bytes = op->expected ? strlen(op->expected) : 0);
    if (op->verb == SWAP)
        change.condition = op->expected ? MW_IF_EQUAL : MW_IF_ABSENT;
    return mw_store_change(ledger->store, &change);
}

/* ---- Keeping the store ---------------------------------------------------------------------- */

static mw_status write_record(records *kept, const operation *op)
{
    size_t bytes = strlen(op->value);
    if (!records_reserve(kept, bytes))
        return MW_ERR_LIMIT;
    char *copy = strdup(op->value);
    record *written = copy ? records_put(kept, op->key, copy, bytes) : NULL;
    if (!written) {
        kept->bytes -= bytes;
        free(copy);
        return kept->count == kept->limits->max_keys ? MW_ERR_LIMIT : MW_ERR_NO_MEMORY;
    }
    records_set_lifetime(kept, written, op->lifetime_ms);
    return MW_OK;
}

static mw_status apply(records *kept, const operation *op, char **value)
{
    record *found = records_find(kept, op->key);
    if ((op->verb == GET || op->verb == RENEW) && !found)
        return MW_ERR_NOT_FOUND;
    if (op->verb == GET && op->unless && digest_of(found->value) == (uint64_t)op->unless)
        return MW_PENDING;
    if (op->verb == GET)
        return (*value = strdup(found->value)) ? MW_OK : MW_ERR_NO_MEMORY;
    if (op->verb == RENEW) {
        records_set_lifetime(kept, found, op->lifetime_ms);
        return MW_OK;
    }
    bool is_expected = op->expected ? found && strcmp(found->value, op->expected) == 0 : !found;
    if (op->verb == SWAP && !is_expected)
        return MW_ERR_CONFLICT;
    if (op->value)
        return write_record(kept, op);
    if (found)
        records_remove(kept, found);
    return MW_OK;
}

static mw_status ask_self(mw_ledger *ledger, const operation *op, char **value)
{
    pthread_mutex_lock(&ledger->lock);
    mw_status status = apply(&ledger->kept, op, value);
    pthread_mutex_unlock(&ledger->lock);
    return status == MW_OK ? MW_OK : mw_fail(status, "%s: %s", op->key, mw_status_text(status));
}

void mw_ledger_answer(mw_member_state *member, const char *asker, json_t *question)
{
    mw_ledger *ledger = &member->ledger;
    operation op = {0};
    json_int_t number = 0;
    if (json_unpack(question, "{sI sI ss s?s s?s sI s?I}", "number", &number, "verb", &op.verb,
                    "key", &op.key, "expected", &op.expected, "value", &op.value, "lifetime_ms",
                    &op.lifetime_ms, "unless", &op.unless) != 0)
        return;
    char *value = NULL;
    bool can_answer = !ledger->store && !*ledger->keeper.name && op.verb >= GET && op.verb <= RENEW;
    mw_status status = can_answer ? ask_self(ledger, &op, &value) : MW_ERR_UNSUPPORTED;
    mw_mail_post(member, asker, MW_SUBJECT_ANSWER,
                 json_pack("{sI si ss*}", "number", number, "status", status, "value", value));
    free(value);
}

/* ---- Asking its keeper ---------------------------------------------------------------------- */

void mw_ledger_take_answer(mw_member_state *member, json_t *answer)
{
    mw_ledger *ledger = &member->ledger;
    uint64_t number = (uint64_t)json_integer_value(json_object_get(answer, "number"));
    pthread_mutex_lock(&ledger->lock);
    mw_list_for_each (node, &ledger->questions) {
        open_question *question = mw_container_of(node, open_question, node);
        if (question->number == number && !question->answer) {
            question->answer = json_deep_copy(answer);
            mw_latch_raise(&question->answered);
        }
    }
    pthread_mutex_unlock(&ledger->lock);
}

bool mw_ledger_is_gone(mw_member_state *member)
{
    return *member->ledger.keeper.name && mw_mail_ended_at(member, &member->ledger.keeper) != 0;
}

static mw_status await_answer(mw_member_state *member, open_question *question, int64_t deadline)
{
    while (!mw_latch_wait(&question->answered, mw_now() + LOOK_AT_KEEPER)) {
        mw_mail_tend(member); /* since this thread may be the watcher */
        if (mw_now() > deadline || mw_member_is_closing(member) || mw_ledger_is_gone(member))
            return mw_fail(MW_ERR_METADATA, "it does not answer");
    }
    return MW_OK;
}

static mw_status read_answer(json_t *answer, const operation *op, char **value)
{
    json_int_t status = 0;
    const char *text = "";
    if (json_unpack(answer, "{sI s?s}", "status", &status, "value", &text) != 0 ||
        status < INT8_MIN || (status > MW_OK && !(status == MW_PENDING && op->unless)))
        return mw_fail(MW_ERR_METADATA, "the answer about %s makes no sense", op->key);
    if (status != MW_OK)
        return mw_fail((mw_status)status, "%s: %s", op->key, mw_status_text((mw_status)status));
    return op->verb != GET || (*value = strdup(text)) ? MW_OK : mw_fail_no_memory("a record");
}

static mw_status ask_keeper(mw_member_state *member, const operation *op, char **value)
{
    mw_ledger *ledger = &member->ledger;
    open_question question = {0};
    pthread_mutex_lock(&ledger->lock);
    question.number = ++ledger->last_question;
    mw_list_append(&ledger->questions, &question.node);
    pthread_mutex_unlock(&ledger->lock);

    int64_t timeout_ms = op->verb == RENEW ? ledger->renewal_timeout_ms : ledger->timeout_ms;
    int64_t deadline = mw_deadline_after(timeout_ms);
    json_t *letter = json_pack("{sI sI ss ss* ss* sI sI}", "number", (json_int_t)question.number,
                               "verb", op->verb, "key", op->key, "expected", op->expected, "value",
                               op->value, "lifetime_ms", op->lifetime_ms, "unless", op->unless);
    mw_status status =
        mw_mail_send(member, ledger->keeper.name, MW_SUBJECT_QUESTION, letter, timeout_ms);
    if (status == MW_OK)
        status = await_answer(member, &question, deadline);

    pthread_mutex_lock(&ledger->lock);
    mw_list_remove(&question.node);
    pthread_mutex_unlock(&ledger->lock);
    if (status == MW_OK)
        status = read_answer(question.answer, op, value);
    else
        status =
            mw_fail(status == MW_ERR_DENIED ? status : MW_ERR_METADATA,
                    "the rank at %s keeps the store: %s", ledger->keeper.name, mw_last_error());
    json_decref(question.answer);
    return status;
}

/* ---- Any of them ---------------------------------------------------------------------------- */

static mw_status ask(mw_member_state *member, operation op, char **value)
{
    char key[MW_MAX_KEY_BYTES];
    snprintf(key, sizeof key, "%s%s", member->prefix, op.key);
    op.key = key;
    if (member->ledger.store)
        return ask_store(&member->ledger, &op, value);
    return *member->ledger.keeper.name ? ask_keeper(member, &op, value)
                                       : ask_self(&member->ledger, &op, value);
}

mw_status mw_ledger_get(mw_member_state *member, const char *key, char **value)
{
    return ask(member, (operation){GET, key}, value);
}

mw_status mw_ledger_get_if_changed(mw_member_state *member, const char *key, uint64_t *digest,
                                   char **value)
{
    char *found = NULL;
    mw_status status = ask(member, (operation){GET, key, .unless = (json_int_t)*digest}, &found);
    if (status != MW_OK)
        return status;
    uint64_t current = digest_of(found);
    if (current == *digest) { /* an external store, or an older keeper, sends it all the same */
        free(found);
        return MW_PENDING;
    }
    *digest = current;
    *value = found;
    return MW_OK;
}

mw_status mw_ledger_put(mw_member_state *member, const char *key, const char *value,
                        int64_t lifetime_ms)
{
    return ask(member, (operation){PUT, key, NULL, value, lifetime_ms}, NULL);
}

mw_status mw_ledger_swap(mw_member_state *member, const char *key, const char *expected,
                         const char *value, int64_t lifetime_ms)
{
    return ask(member, (operation){SWAP, key, expected, value, lifetime_ms}, NULL);
}

mw_status mw_ledger_renew(mw_member_state *member, const char *key, int64_t lifetime_ms)
{
    return ask(member, (operation){RENEW, key, .lifetime_ms = lifetime_ms}, NULL);
}
