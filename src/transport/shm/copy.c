#include "transport/shm/copy.h"

#include "base/common.h"
#include "base/thread.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/uio.h>

enum { SHORTEST_STREAM = 512, PREFETCH_SPANS_AHEAD = 16, VECTORS_PER_PULL = 256 };

#if defined(__x86_64__)
#include <immintrin.h>

__attribute__((target("avx512f"))) static void stream_avx512(void *to, const void *from,
                                                             size_t lines)
{
    for (size_t i = 0; i < lines; i++)
        _mm512_stream_si512((__m512i *)to + i, _mm512_loadu_si512((const __m512i *)from + i));
}

__attribute__((target("avx2"))) static void stream_avx2(void *to, const void *from, size_t lines)
{
    for (size_t i = 0; i < 2 * lines; i += 2) {
        __m256i low = _mm256_loadu_si256((const __m256i *)from + i);
        __m256i high = _mm256_loadu_si256((const __m256i *)from + i + 1);
        _mm256_stream_si256((__m256i *)to + i, low);
        _mm256_stream_si256((__m256i *)to + i + 1, high);
    }
}

const shm_streamer *shm_streamers(void)
{
    static const shm_streamer all[] = {stream_avx512, stream_avx2, NULL};
    return all + !__builtin_cpu_supports("avx512f") + !__builtin_cpu_supports("avx2");
}

void shm_stream_fence(void)
{
    _mm_sfence();
}

#elif defined(__aarch64__)
#include <arm_neon.h>

static void stream_neon(void *to, const void *from, size_t lines)
{
    for (size_t at = 0; at < lines * MW_CACHE_LINE; at += 32) {
        uint8x16_t low = vld1q_u8((const uint8_t *)from + at);
        uint8x16_t high = vld1q_u8((const uint8_t *)from + at + 16);
        __asm__ volatile("stnp %q0, %q1, [%2]" ::"w"(low), "w"(high), "r"((uint8_t *)to + at)
                         : "memory");
    }
}

const shm_streamer *shm_streamers(void)
{
    static const shm_streamer all[] = {stream_neon, NULL};
    return all;
}

void shm_stream_fence(void)
{
    __asm__ volatile("dmb ish" ::: "memory");
}

#else

const shm_streamer *shm_streamers(void)
{
    static const shm_streamer none[] = {NULL};
    return none;
}

void shm_stream_fence(void)
{
    atomic_thread_fence(memory_order_seq_cst);
}

#endif

void shm_stream(shm_streamer streamer, void *to, const void *from, size_t bytes)
{
    if (!streamer || bytes < SHORTEST_STREAM) {
        memcpy(to, from, bytes);
        return;
    }
    size_t head = -(uintptr_t)to % MW_CACHE_LINE;
    size_t lines = (bytes - head) / MW_CACHE_LINE;
    size_t tail_at = head + lines * MW_CACHE_LINE;
    if (head > 0)
        memcpy(to, from, head);
    streamer((char *)to + head, (const char *)from + head, lines);
    if (tail_at < bytes)
        memcpy((char *)to + tail_at, (const char *)from + tail_at, bytes - tail_at);
}

static bool is_admitted(const int8_t *verdicts, uint32_t index)
{
    return !verdicts || verdicts[index] == MW_OK;
}

static void prefetch_ahead(const mw_entry *spans, uint32_t index, uint32_t count)
{
    if (index + PREFETCH_SPANS_AHEAD < count)
        shm_prefetch(spans[index + PREFETCH_SPANS_AHEAD].local,
                     spans[index + PREFETCH_SPANS_AHEAD].length);
}

static const mw_entry *without_refused(mw_entry *spans, uint32_t count, const int8_t *verdicts)
{
    for (uint32_t i = 0; i < count; i++) {
        if (!is_admitted(verdicts, i))
            spans[i].local = NULL;
    }
    return spans;
}

bool shm_pack(mw_stager stager, uint8_t *slot, mw_entry *spans, uint32_t count,
              const int8_t *verdicts)
{
    if (mw_is_staged(stager, spans, count))
        return mw_gather(stager, slot, without_refused(spans, count, verdicts), count);
    for (uint32_t i = 0; i < count; slot += spans[i++].length) {
        prefetch_ahead(spans, i, count);
        if (is_admitted(verdicts, i))
            memcpy(slot, spans[i].local, spans[i].length);
    }
    return true;
}

bool shm_unpack(mw_stager stager, const uint8_t *slot, mw_entry *spans, uint32_t count,
                const int8_t *verdicts)
{
    if (mw_is_staged(stager, spans, count))
        return mw_scatter(stager, slot, without_refused(spans, count, verdicts), count);
    for (uint32_t i = 0; i < count; slot += spans[i++].length) {
        prefetch_ahead(spans, i, count);
        if (is_admitted(verdicts, i))
            memcpy(spans[i].local, slot, spans[i].length);
    }
    return true;
}

int shm_pull(pid_t process, const mw_entry *spans, uint32_t count, const int8_t *verdicts)
{
    for (uint32_t next = 0; next < count;) {
        struct iovec ours[VECTORS_PER_PULL];
        struct iovec theirs[VECTORS_PER_PULL];
        size_t vectors = 0;
        size_t bytes = 0;
        for (; next < count && vectors < VECTORS_PER_PULL; next++) {
            if (!is_admitted(verdicts, next))
                continue;
            ours[vectors] = (struct iovec){spans[next].local, spans[next].length};
            theirs[vectors++] = (struct iovec){mw_pointer(spans[next].remote), spans[next].length};
            bytes += spans[next].length;
        }
        ssize_t pulled =
            vectors == 0 ? 0 : process_vm_readv(process, ours, vectors, theirs, vectors, 0);
        /* Callers look next at whether the owner took the memory back meanwhile. On Arm, that
         * load could overtake those of the data. */
        mw_memory_fence(memory_order_acquire);
        if (pulled != (ssize_t)bytes)
            return pulled < 0 ? errno : EFAULT;
    }
    return 0;
}

int shm_try_pull(pid_t process, uint64_t address, uint64_t expected)
{
    uint64_t word = 0;
    int error =
        process == 0 ? ESRCH : shm_pull(process, &(mw_entry){&word, address, sizeof word}, 1, NULL);
    return error == 0 && word != expected ? ESRCH : error;
}
