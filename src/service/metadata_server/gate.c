#include "gate.h"

bool gate_issue(gate *door, char nonce[NONCE_SIZE])
{
    uint16_t place = door->next_place++;
    uint8_t *bytes = door->nonces[place];
    door->unused[place] = door->config->host->draw_nonce(door->config->secret, bytes, NONCE_BYTES);
    memcpy(bytes, &place, sizeof place);
    format_hex(bytes, NONCE_BYTES, nonce);
    return door->unused[place];
}

static bool parse_hex(const char *text, uint8_t *bytes, size_t count)
{
    static const char digits[] = "0123456789abcdef";
    if (strlen(text) != 2 * count || strspn(text, digits) != 2 * count)
        return false;
    for (size_t i = 0; i < count; i++, text += 2)
        bytes[i] =
            (uint8_t)(16 * (strchr(digits, text[0]) - digits) + (strchr(digits, text[1]) - digits));
    return true;
}

bool gate_admits(gate *door, const request_head *head, const char *proof, const void *body,
                 size_t bytes)
{
    uint8_t nonce[NONCE_BYTES];
    uint8_t given[MW_PROOF_BYTES];
    char context[CONTEXT_SIZE];
    if (!parse_hex(head->nonce, nonce, sizeof nonce) || !parse_hex(proof, given, sizeof given) ||
        !format_context(head, context))
        return false;
    uint16_t place = 0;
    memcpy(&place, nonce, sizeof place);
    bool admitted = door->unused[place] && memcmp(door->nonces[place], nonce, sizeof nonce) == 0 &&
                    door->config->host->verify(door->config->secret, context, body, bytes, given);
    door->unused[place] &= !admitted;
    return admitted;
}
