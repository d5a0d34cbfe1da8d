/* Reads a rectangular list of JSON numbers straight into a tensor's bytes.
 *
 * A JSON library builds the whole document first and holds the interpreter meanwhile. This takes
 * one pass, and lets other threads run. It never says what is wrong: whatever is not plainly such
 * a list is left to a full parser.
 */

#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { MAX_DEPTH = 32, MAX_DIGITS = 19, MAX_POWER = 64, LONG_TEXT = 32 << 10 };

typedef const unsigned char *Text;
typedef unsigned __int128 Wide;

typedef struct {
    uint64_t digits;
    int power; /* Of ten. */
    bool is_negative, is_integer, has_power;
} Decimal;

typedef struct {
    Text end;
    char code; /* As in Python's `struct`: f, d, i or q. */
    char *next, *full;
    int depth;
    Py_ssize_t shape[MAX_DEPTH];
} Reader;

/* Ten to each power is `leading` * 2^`shift`, cut off after 64 bits. */
static struct { uint64_t leading; int shift; } powers[2 * MAX_POWER + 1];

static void fill_powers(void) {
    for (int step = -1; step <= 1; step += 2) {
        Wide value = (Wide)1 << 119; /* It keeps 120 bits, which leaves room to multiply. */
        int shift = -119;
        for (int power = 0; abs(power) <= MAX_POWER; power += step) {
            powers[MAX_POWER + power].leading = (uint64_t)(value >> 56);
            powers[MAX_POWER + power].shift = shift + 56;
            value = step > 0 ? value * 10 : (value << 4) / 10;
            shift -= step > 0 ? 0 : 4;
            for (; value >> 120; value >>= 1) shift++;
        }
    }
}

static double nearest_slowly(Decimal number) {
    char text[48]; /* It has no decimal point, so no locale applies. */
    snprintf(text, sizeof text, "%llue%d", (unsigned long long)number.digits, number.power);
    return strtod(text, NULL);
}

/* The product with a power's leading bits decides the rounding, unless it is nearly a tie. */
static inline double nearest(Decimal number) {
    if (!number.digits) return 0;
    if (abs(number.power) > MAX_POWER) return nearest_slowly(number);
    int zeros = __builtin_clzll(number.digits), place = MAX_POWER + number.power;
    uint64_t product = (uint64_t)((Wide)(number.digits << zeros) * powers[place].leading >> 64);
    int lacks_top = !(product >> 63);
    product <<= lacks_top; /* The true value is now at most 6 above it. */
    if (((product + 8) & 0x7ff) - 0x400 <= 8) return nearest_slowly(number);
    uint64_t mantissa = (product >> 11) + (product >> 10 & 1);
    uint64_t exponent = (uint64_t)(powers[place].shift - zeros - lacks_top + 127 + 1023);
    uint64_t bits = ((exponent - 1) << 52) + mantissa; /* Its top bit adds the 1 again. */
    double result;
    memcpy(&result, &bits, sizeof result);
    return result;
}

static inline bool is_digit(Text at, Text end) { return at < end && (unsigned)(*at - '0') < 10; }

static inline Text skip_space(Text at, Text end) {
    while (at < end && *at <= ' ' && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')) at++;
    return at;
}

/* Appends up to `most` of the 8 digits there, and says how many. */
static inline int add_word(Text at, int most, uint64_t *digits) {
    static const uint64_t tens[] = {1, 10, 100, 1000, 10000, 100000, 1000000, 10000000, 100000000};
    const uint64_t each = 0x0101010101010101;
    uint64_t word;
    memcpy(&word, at, 8);
    word ^= '0' * each;
    uint64_t others = (word | (word + 0x76 * each)) & 0x80 * each; /* Marks bytes above 9. */
    int count = ((__builtin_ctzll(others | 1ull << 63) >> 3) + !others) & -(most != 0);
    word = word << (32 - 4 * count) << (32 - 4 * count);
    word = (word * 10 + (word >> 8)) & 0x00ff00ff00ff00ff;
    word = (word * 100 + (word >> 16)) & 0x0000ffff0000ffff;
    *digits = *digits * tens[count] + ((word * 10000 + (word >> 32)) & 0xffffffff);
    return count;
}

/* The caller counts the digits, and so sees an overflow. Their number varies, so branches cost. */
static inline Text add_digits(Text at, Text end, uint64_t *digits) {
    if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && end - at >= 24) {
        int first = add_word(at, 8, digits);
        int second = add_word(at + 8, first & 8, digits);
        at += first + second + add_word(at + 16, second & 8, digits);
    }
    for (; is_digit(at, end); at++) *digits = *digits * 10 + (*at - '0');
    return at;
}

/* Like the functions below, it returns where the text goes on, or NULL. */
static inline Text read_power(Text at, Text end, Decimal *number) {
    bool is_negative = at < end && *at == '-';
    at += is_negative || (at < end && *at == '+');
    Text first = at;
    int power = 0;
    for (; is_digit(at, end) && at - first < 4; at++) power = power * 10 + (*at - '0');
    number->power += is_negative ? -power : power;
    number->is_integer = false;
    number->has_power = true;
    return at == first ? NULL : at;
}

static inline Text read_decimal(Text at, Text end, Decimal *number) {
    *number = (Decimal){.is_negative = at < end && *at == '-', .is_integer = true};
    Text first = at += number->is_negative;
    for (; is_digit(at, end); at++) number->digits = number->digits * 10 + (*at - '0');
    Py_ssize_t count = at - first;
    if (!count || (count > 1 && *first == '0')) return NULL;
    if (at < end && *at == '.') {
        Text fraction = ++at;
        at = add_digits(at, end, &number->digits);
        if (at == fraction || at - fraction > MAX_POWER) return NULL;
        number->power = -(int)(at - fraction);
        number->is_integer = false;
        count += at - fraction;
    }
    for (; count > MAX_DIGITS; first++) { /* Leading zeros do not count. */
        if (*first != '0' && *first != '.') return NULL;
        count -= *first == '0';
    }
    return at < end && (*at | 0x20) == 'e' ? read_power(at + 1, end, number) : at;
}

#define APPEND(reader, type, value) \
    (memcpy((reader)->next, &(type){(type)(value)}, sizeof(type)), (reader)->next += sizeof(type))

static inline bool append(Reader *reader, Decimal number) {
    if (reader->next == reader->full) return false;
    if (reader->code == 'i' || reader->code == 'q') {
        uint64_t most = reader->code == 'i' ? INT32_MAX : INT64_MAX;
        if (!number.is_integer || number.digits > most) return false;
        int64_t value = number.is_negative ? -(int64_t)number.digits : (int64_t)number.digits;
        reader->code == 'i' ? APPEND(reader, int32_t, value) : APPEND(reader, int64_t, value);
        return true;
    }
    /* The integer -0 is 0. Signs are random, so this avoids a branch. */
    bool has_sign = number.is_negative & (!number.is_integer | (number.digits != 0));
    double size = nearest(number), value = size * (1 - 2 * has_sign);
    if (reader->code == 'f') {
        APPEND(reader, float, value);
        return !isinf((float)size);
    }
    APPEND(reader, double, value);
    return size < 0x1p52; /* From there on, nobody could tell whether it was a whole number. */
}

#ifdef __SSE2__
static inline __m128i digits_at(Text at) {
    return _mm_xor_si128(_mm_loadu_si128((const __m128i *)at), _mm_set1_epi8('0'));
}

/* A bit for each of 16 characters that is no digit. */
static inline uint64_t other_bits(Text at) {
    return _mm_movemask_epi8(_mm_adds_epu8(digits_at(at), _mm_set1_epi8(127 - 9)));
}

/* What the first 16 of `count` digits behind a point are worth. */
static inline double fraction_at(Text at, Py_ssize_t count) {
    static const unsigned char masks[48] = {[0 ... 31] = 0xff};
    __m128i v = _mm_and_si128(digits_at(at), _mm_loadu_si128((const __m128i *)(masks + 32 - count)));
    v = _mm_srli_epi16(_mm_mullo_epi16(v, _mm_set1_epi16(1 + (10 << 8))), 8); /* In twos. */
    v = _mm_madd_epi16(v, _mm_set1_epi32(100 + (1 << 16)));                   /* In fours. */
    v = _mm_madd_epi16(_mm_packs_epi32(v, v), _mm_set1_epi32(10000 + (1 << 16)));
    __m128d halves = _mm_cvtepi32_pd(v) * (__m128d){1e-8, 1e-16};
    return halves[0] + halves[1];
}

/* Reads a float32 of the form -12.345 with a comma behind it, as nearly all are, from 32 bytes.
 *
 * Its end is found before its value, so the processor can work on several at once. Its first
 * digits give two bounds, and the answer if both round to the same float.
 */
static inline Text read_plain_float(Text at, char *out) {
    static const __m128d cut_off[] = {{0, 0}, {0, 1e-16}};
    uint32_t sign = *at == '-';
    uint64_t others = (other_bits(at) | other_bits(at + 16) << 16 | 3ull << 31) ^ sign;
    Text first = at + sign, point = at + __builtin_ctzll(others);
    Text comma = at + __builtin_ctzll(others & (others - 1));
    int whole = *first - '0';
    if (point - first != 1) {
        if (point == first || point - first > 9 || !whole) return NULL;
        while (++first < point) whole = whole * 10 + (*first - '0');
    }
    Py_ssize_t count = comma - point - 1;
    if (comma - at > 31 || *point != '.' || *comma != ',' || !count) return NULL;
    __m128d size = _mm_set1_pd(whole + fraction_at(point + 1, count));
    __m128 bounds = _mm_cvtpd_ps((size + cut_off[count > 16]) * (__m128d){1 - 0x1p-48, 1 + 0x1p-48});
    uint32_t bits[4];
    memcpy(bits, &bounds, sizeof bits);
    if (bits[0] != bits[1]) return NULL;
    bits[0] |= sign << 31;
    memcpy(out, bits, sizeof(float));
    return comma;
}
#else
static inline Text read_plain_float(Text at, char *out) { return NULL; }
#endif

/* Returns the start of the first number that it has left. */
static Text read_plain_floats(Reader *reader, Text at, Py_ssize_t *count) {
    Text end = reader->end, comma;
    char *next = reader->next, *full = reader->full;
    for (; next != full && end - at >= 32 && (comma = read_plain_float(at, next)); next += 4) {
        at = skip_space(comma + 1, end);
    }
    *count += (next - reader->next) / 4;
    reader->next = next;
    return at;
}

static Text read_list(Reader *reader, Text at, int axis) {
    Text end = reader->end;
    Py_ssize_t count = 0;
    bool looks_plain = true; /* Going by the number before. */
    if (at == end || *at != '[') return NULL;
    do {
        Decimal number;
        at = skip_space(at + 1, end);
        if (axis + 1 < reader->depth) {
            at = read_list(reader, at, axis + 1);
        } else {
            if (reader->code == 'f' && looks_plain) at = read_plain_floats(reader, at, &count);
            if (!(at = read_decimal(at, end, &number)) || !append(reader, number)) return NULL;
            looks_plain = !number.is_integer && !number.has_power;
        }
        if (!at || (at = skip_space(at, end)) == end) return NULL;
        count++;
    } while (*at == ',');
    if (!reader->shape[axis]) reader->shape[axis] = count;
    return *at == ']' && reader->shape[axis] == count ? at + 1 : NULL;
}

static Text read_rectangle(Reader *reader, Text start) {
    Text end = reader->end;
    for (Text at = start; at < end && *at == '['; at = skip_space(at + 1, end)) {
        if (++reader->depth > MAX_DEPTH) return NULL;
    }
    return read_list(reader, start, 0);
}

/* Needs `fill_powers` first. Other threads run while it reads a long text. */
static Text read_numbers(Reader *reader, Text start, Text end, char code, const Py_buffer *out) {
    Py_ssize_t room = out->len - out->len % (code == 'f' || code == 'i' ? 4 : 8);
    *reader = (Reader){end, code, out->buf, (char *)out->buf + room, 0, {0}};
    PyThreadState *state = end - start > LONG_TEXT ? PyEval_SaveThread() : NULL;
    Text after = read_rectangle(reader, start);
    if (state) PyEval_RestoreThread(state);
    return after;
}
