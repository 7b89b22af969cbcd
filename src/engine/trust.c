#include "engine/trust.h"

#include "base/error.h"

/* Different, so that neither end's proof can be sent back to it. */
static const char *context_of(bool caller)
{
    return caller ? "moonwire caller" : "moonwire target";
}

mw_status mw_trust_challenge(mw_trust *trust, mw_message *challenge)
{
    uint8_t *nonce = trust->nonces[!trust->is_caller];
    if (!mw_secret_draw_nonce(trust->secret, nonce, MW_PROOF_BYTES))
        return mw_fail(MW_ERR_SYSTEM, "libcrypto gave no random bytes");
    *challenge = (mw_message){
        .type = MW_MESSAGE_CHALLENGE, .payload = nonce, .payload_bytes = MW_PROOF_BYTES};
    return MW_OK;
}

static mw_status prove(mw_trust *trust, mw_message *proof)
{
    if (!mw_secret_prove(trust->secret, context_of(trust->is_caller), trust->nonces,
                         sizeof trust->nonces, trust->proof))
        return mw_fail_no_memory("a proof of the secret");
    *proof = (mw_message){
        .type = MW_MESSAGE_PROOF, .payload = trust->proof, .payload_bytes = MW_PROOF_BYTES};
    return MW_OK;
}

mw_status mw_trust_step(mw_trust *trust, const mw_message *received, mw_message *reply)
{
    *reply = (mw_message){0};
    uint32_t expected = trust->challenged ? MW_MESSAGE_PROOF : MW_MESSAGE_CHALLENGE;
    if (received->type != expected || received->payload_bytes != MW_PROOF_BYTES)
        return mw_fail(MW_ERR_DENIED, "%s; give both ends the same MOONWIRE_SECRET",
                       trust->is_caller ? "it did not prove the secret" : "it demands a secret");
    if (!trust->challenged) {
        trust->challenged = true;
        memcpy(trust->nonces[trust->is_caller], received->payload, MW_PROOF_BYTES);
        return trust->is_caller ? prove(trust, reply) : mw_trust_challenge(trust, reply);
    }
    if (!mw_secret_verify(trust->secret, context_of(!trust->is_caller), trust->nonces,
                          sizeof trust->nonces, received->payload))
        return mw_fail(MW_ERR_DENIED,
                       "the secrets differ; give both ends the same MOONWIRE_SECRET");
    trust->proven = true;
    return trust->is_caller ? MW_OK : prove(trust, reply);
}
