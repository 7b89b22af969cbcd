#include "base64.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

json_t *base64_encode(const void *data, size_t bytes)
{
    const uint8_t *from = data;
    char *text = malloc(bytes / 3 * 4 + 4);
    if (!text)
        return NULL;
    size_t length = 0;
    for (size_t at = 0; at < bytes; at += 3) {
        uint32_t group = 0;
        for (size_t i = 0; i < 3; i++)
            group = group << 8 | (at + i < bytes ? from[at + i] : 0U);
        for (size_t i = 0; i < 4; i++)
            text[length++] = (char)(at + i <= bytes ? alphabet[group >> (18 - 6 * i) & 63] : '=');
    }
    json_t *string = json_stringn_nocheck(text, length);
    free(text);
    return string;
}

bool base64_decode(const char *text, char *data, size_t *bytes)
{
    size_t length = strspn(text, alphabet);
    uint32_t bits = 0;
    unsigned bit_count = 0;
    *bytes = 0;
    for (size_t i = 0; i < length; i++) {
        bits = bits << 6 | (uint32_t)(strchr(alphabet, text[i]) - alphabet);
        bit_count += 6;
        if (bit_count >= 8) {
            bit_count -= 8;
            data[(*bytes)++] = (char)(bits >> bit_count);
        }
    }
    return text[length + strspn(text + length, "=")] == '\0';
}
