//! x86-64: flush, fence, and copies fused with CRC-32C.
//!
//! With VPCLMULQDQ the checksum is folded out of the very registers that carry the data. Where
//! multiplication alone is too slow, the CRC32 instruction takes a share of the bytes.
#![allow(unsafe_code)]

use super::routine::{self, Code, Routine};
use super::{PageBytes, READ_LEAD};
use crate::format::{LINE_SIZE, PAGE_SIZE, STRIP_SIZE};
use std::arch::{asm, is_x86_feature_detected as has, x86_64::*};
use std::hint::black_box;
use std::mem::transmute;
use std::sync::LazyLock;

pub const CAN_FLUSH: bool = true;

#[inline]
pub fn fence() {
    // SAFETY: every x86-64 has SSE.
    unsafe { _mm_sfence() }
}

#[inline]
pub fn prefetch<T>(place: *const T) {
    // SAFETY: every x86-64 has SSE, and a prefetch never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(place.cast()) }
}

/// For bulk data. Prefetching that into the first cache makes cold reads a third slower on Zen 4.
#[inline]
pub fn prefetch_to_second_cache(line: *const u8) {
    // SAFETY: as in `prefetch`.
    unsafe { _mm_prefetch::<_MM_HINT_T1>(line.cast()) }
}

/// Writes back the lines of `value` and drops them from the cache, as of the next full fence.
/// It starts a line, or lies within one.
pub fn evict<T: ?Sized>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<u8>();
    for offset in (0..size_of_val(value)).step_by(LINE_SIZE) {
        // SAFETY: the byte lies in `value`, and every x86-64 has the instruction.
        unsafe { _mm_clflush(start.add(offset)) }
    }
}

/// Writes back the lines of a mapped range.
pub unsafe fn flush(start: *const u8, len: usize) {
    #[allow(unused_unsafe, reason = "CPUID is a safe function only in recent compilers")]
    // SAFETY: every x86-64 has CPUID.
    static FEATURES: LazyLock<u32> = LazyLock::new(|| unsafe { __cpuid_count(7, 0).ebx });
    let (clwb, clflushopt) = (*FEATURES & 1 << 24 != 0, *FEATURES & 1 << 23 != 0);
    for line in (start.addr() & !(LINE_SIZE - 1)..start.addr() + len).step_by(LINE_SIZE) {
        // SAFETY: the caller vouches that the line is mapped, and the CPU has the instruction.
        unsafe {
            if clwb {
                asm!("clwb [{}]", in(reg) line, options(nostack));
            } else if clflushopt {
                asm!("clflushopt [{}]", in(reg) line, options(nostack));
            } else {
                asm!("clflush [{}]", in(reg) line, options(nostack));
            }
        }
    }
}

// What a page function does with the bytes that it has loaded.
const DISCARD: u8 = 0;
const COPY: u8 = 1;
const STREAM: u8 = 2;

/// A read prefetches a page ahead of its loads, or [`READ_LEAD`] if no other page follows.
#[inline(always)]
fn look_ahead<const SINK: u8>(page: *const u8, next: *const u8, offset: usize) {
    if SINK != STREAM {
        let lead = if next == page { READ_LEAD } else { 0 };
        prefetch_to_second_cache(next.wrapping_add((offset + lead) % PAGE_SIZE));
    }
}

/// x to the power `n`, modulo the CRC-32C polynomial, with its bits reflected.
const fn power(mut n: usize) -> u64 {
    let mut remainder: u32 = 1 << 31;
    while n > 0 {
        remainder = remainder >> 1 ^ if remainder & 1 == 1 { 0x82f6_3b78 } else { 0 };
        n -= 1;
    }
    remainder as u64
}

/// The factors that move the two halves of 16 bytes forward by `bytes`.
const fn fold_factors(bytes: usize) -> __m128i {
    // SAFETY: any 16 bytes are a vector.
    unsafe { transmute([power(8 * bytes + 31), power(8 * bytes - 33)]) }
}

/// The factors that move each of a page's last lanes onto its last word. The product is four bytes
/// longer than that word, and those lie where the CRC would.
const fn last_factors<const LANES: usize>() -> [__m128i; LANES] {
    let (mut factors, mut lane) = ([fold_factors(8); LANES], 0);
    while lane < LANES {
        factors[lane] = fold_factors(16 * (LANES - lane) - 8);
        lane += 1;
    }
    factors
}

/// Carries a CRC on over `words`, without inverting it at either end.
#[inline]
#[target_feature(enable = "sse4.2")]
fn remainder(start: u32, words: impl IntoIterator<Item = u64>) -> u32 {
    words.into_iter().fold(start.into(), |crc, word| _mm_crc32_u64(crc, word)) as u32
}

/// Defines the functions for one vector width: the plain copy, and the page without VPCLMULQDQ.
///
/// The CRC32 instruction reduces the start of each round to four bytes. They are added to the rest,
/// `$lanes` of 16 bytes, which is folded. So two units share the work, and the rounds overlap.
macro_rules! mixed {
    ($module:ident, $lanes:literal, $features:literal, $vector:ty, $load:ident, $store:ident, $stream:ident) => {
        mod $module {
            use super::*;
            pub const WIDTH: usize = size_of::<$vector>();

            #[inline]
            #[target_feature(enable = $features)]
            pub unsafe fn pass<const SINK: u8>(to: *mut u8, from: *const u8, at: usize) -> $vector {
                // SAFETY: the caller vouches for a vector at `at` on both sides.
                unsafe {
                    let vector = $load(from.add(at).cast());
                    match SINK {
                        COPY => $store(to.add(at).cast(), vector),
                        STREAM => $stream(to.add(at).cast(), vector),
                        _ => {}
                    }
                    vector
                }
            }

            /// [`pass`] within a page, which looks ahead once for each line.
            #[inline]
            #[target_feature(enable = $features)]
            pub unsafe fn step<const SINK: u8>(
                to: *mut u8,
                from: *const u8,
                next: *const u8,
                at: usize,
            ) -> $vector {
                if at.is_multiple_of(LINE_SIZE) {
                    look_ahead::<SINK>(from, next, at);
                }
                // SAFETY: passed on to the caller.
                unsafe { pass::<SINK>(to, from, at) }
            }

            #[target_feature(enable = $features)]
            pub unsafe fn lines<const SINK: u8>(to: *mut u8, from: *const u8, len: usize) {
                for at in (0..len).step_by(WIDTH) {
                    // SAFETY: the caller vouches for whole lines on both sides.
                    unsafe { pass::<SINK>(to, from, at) };
                }
            }

            #[target_feature(enable = $features)]
            pub fn parity(page: &PageBytes) -> [u8; STRIP_SIZE] {
                routine::parity(page)
            }

            #[target_feature(enable = $features, enable = "sse4.2,pclmulqdq")]
            pub unsafe fn page<const SINK: u8>(
                to: *mut u8,
                from: *const u8,
                next: *const u8,
            ) -> u32 {
                const ROUND: usize = 2 * LINE_SIZE;
                const CHAINED: usize = ROUND - $lanes * size_of::<__m128i>();
                // Hidden from the compiler, which would pick the words out of the vectors, slowly.
                let checked = black_box(if SINK == COPY { to.cast_const() } else { from });
                let copy = |start: usize| {
                    for at in (0..ROUND).step_by(WIDTH) {
                        // SAFETY: the caller vouches for both pages, and the round lies in them.
                        unsafe { step::<SINK>(to, from, next, start + at) };
                    }
                };
                let take = |start: usize, crc: u32| {
                    if SINK != STREAM {
                        copy(start);
                    }
                    // SAFETY: the round lies in the page.
                    let (words, mut lanes) = unsafe {
                        let round = checked.add(start);
                        (
                            round.cast::<[u64; CHAINED / 8]>().read_unaligned(),
                            round.add(CHAINED).cast::<[__m128i; $lanes]>().read_unaligned(),
                        )
                    };
                    // A load would wait for an earlier streaming store to the same page offset.
                    if SINK == STREAM {
                        copy(start);
                    }
                    let carry = _mm_cvtsi32_si128(remainder(crc, words) as i32);
                    lanes[0] = _mm_xor_si128(lanes[0], carry);
                    lanes
                };
                let (mut sums, factors) = (take(0, u32::MAX), const { fold_factors(ROUND) });
                for round in 1..PAGE_SIZE / ROUND {
                    for (sum, data) in sums.iter_mut().zip(take(round * ROUND, 0)) {
                        let low = _mm_clmulepi64_si128::<0x00>(*sum, factors);
                        let high = _mm_clmulepi64_si128::<0x11>(*sum, factors);
                        *sum = _mm_xor_si128(_mm_xor_si128(low, high), data);
                    }
                }
                // SAFETY: vectors are just their words.
                !remainder(0, unsafe { transmute::<[__m128i; $lanes], [u64; 2 * $lanes]>(sums) })
            }
        }
    };
}

// CPUs without AVX2 multiply slowly.
mixed!(sse, 1, "sse2", __m128i, _mm_loadu_si128, _mm_storeu_si128, _mm_stream_si128);
mixed!(avx2, 3, "avx2", __m256i, _mm256_loadu_si256, _mm256_storeu_si256, _mm256_stream_si256);
mixed!(avx512, 3, "avx512f", __m512i, _mm512_loadu_si512, _mm512_storeu_si512, _mm512_stream_si512);

/// Defines a page function with VPCLMULQDQ. Of the four vectors in a round it folds the last
/// `$lanes`, and leaves the others to the CRC32 instruction, as `mixed` does.
macro_rules! folded {
    ($name:ident, $module:ident, $lanes:literal, $features:literal, $spread:ident, $widen:ident, $clmul:ident, $xor:ident) => {
        #[target_feature(enable = $features, enable = "vpclmulqdq,sse4.2")]
        unsafe fn $name<const SINK: u8>(to: *mut u8, from: *const u8, next: *const u8) -> u32 {
            use $module::{WIDTH, step};
            // A read must check the very bytes that it copies, so it loads none of them twice.
            let first_lane = if SINK == COPY { 0 } else { 4 - $lanes };
            let fold = |sum, factors, data| {
                $xor($xor($clmul::<0x00>(sum, factors), $clmul::<0x11>(sum, factors)), data)
            };
            // SAFETY: the caller vouches for both pages, and the vector lies in them.
            let copy = |at: usize| unsafe { step::<SINK>(to, from, next, at) };
            let take = |at: usize, crc: u32| {
                // SAFETY: as above.
                let word = |word| unsafe { from.add(at).cast::<u64>().add(word).read_unaligned() };
                let carry = remainder(crc, (0..first_lane * WIDTH / 8).map(word));
                let mut round =
                    [copy(at), copy(at + WIDTH), copy(at + 2 * WIDTH), copy(at + 3 * WIDTH)];
                let first = &mut round[first_lane];
                *first = $xor(*first, $widen(_mm_cvtsi32_si128(carry as i32)));
                round
            };
            let mut sums = take(0, u32::MAX);
            let by_four = $spread(const { fold_factors(4 * WIDTH) });
            for round in 1..PAGE_SIZE / (4 * WIDTH) {
                let data = take(round * 4 * WIDTH, 0);
                for lane in first_lane..4 {
                    sums[lane] = fold(sums[lane], by_four, data[lane]);
                }
            }
            // All lanes move at once, since the stores that follow wait for this to end.
            // SAFETY: a vector is just its lanes.
            let lanes: [__m128i; WIDTH / 16] = unsafe {
                let factors: [_; 4] = transmute(const { last_factors::<{ WIDTH / 4 }>() });
                let add = |all, lane: usize| fold(sums[lane], factors[lane], all);
                transmute((first_lane..4).fold($widen(_mm_setzero_si128()), add))
            };
            let sum = lanes.into_iter().fold(_mm_setzero_si128(), |a, b| _mm_xor_si128(a, b));
            !(remainder(0, [_mm_cvtsi128_si64(sum) as u64]) ^ _mm_extract_epi32::<2>(sum) as u32)
        }
    };
}

// Zen 3 folds no faster than it streams, so a write shares the work out.
#[rustfmt::skip]
folded!(folded_avx2, avx2, 2, "avx2",
    _mm256_broadcastsi128_si256, _mm256_zextsi128_si256, _mm256_clmulepi64_epi128, _mm256_xor_si256);
#[rustfmt::skip]
folded!(folded_avx512, avx512, 4, "avx512f",
    _mm512_broadcast_i32x4, _mm512_zextsi128_si512, _mm512_clmulepi64_epi128, _mm512_xor_si512);

pub fn code(routine: Routine) -> Option<Code> {
    macro_rules! code {
        ($module:ident, $($page:ident)::+) => {
            Code {
                stream: $module::lines::<STREAM>,
                copy: $module::lines::<COPY>,
                parity: $module::parity,
                stream_page: $($page)::+::<STREAM>,
                copy_page: $($page)::+::<COPY>,
                checksum_page: $($page)::+::<DISCARD>,
            }
        };
    }
    let (runs, code) = match routine {
        Routine::Avx512Clmul => {
            (has!("avx512f") && has!("vpclmulqdq"), code!(avx512, folded_avx512))
        }
        Routine::Avx2Clmul => (has!("avx2") && has!("vpclmulqdq"), code!(avx2, folded_avx2)),
        Routine::Avx512 => (has!("avx512f"), code!(avx512, avx512::page)),
        Routine::Avx2 => (has!("avx2"), code!(avx2, avx2::page)),
        Routine::Sse42 | Routine::Portable => (true, code!(sse, sse::page)),
    };
    (runs && has!("sse4.2") && has!("pclmulqdq")).then_some(code)
}
