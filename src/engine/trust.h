/* The exchange by which both ends of a connection prove the secret, before anything else is said.
 *
 * The caller proves it first, so that whoever merely connects learns nothing to guess against. */
#ifndef MW_ENGINE_TRUST_H
#define MW_ENGINE_TRUST_H

#include "base/secret.h"
#include "engine/wire.h"

typedef struct mw_trust {
    const mw_secret *secret; /* NULL if there is nothing to prove */
    bool is_caller;
    bool challenged; /* both nonces are known */
    bool proven;
    uint8_t nonces[2][MW_PROOF_BYTES]; /* the caller's, then the target's */
    uint8_t proof[MW_PROOF_BYTES];
} mw_trust;

static inline bool mw_trusted(const mw_trust *trust)
{
    return !trust->secret || trust->proven;
}

/* The messages that these give point into `trust`. A reply of type 0 is none. */
mw_status mw_trust_challenge(mw_trust *trust, mw_message *challenge);
mw_status mw_trust_step(mw_trust *trust, const mw_message *received, mw_message *reply);

#endif
