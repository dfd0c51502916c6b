// result = left ⊕ right for each element. It includes no header, so NVRTC alone can compile it.

template <typename T> struct Sum {
    typedef T Element;
    static __device__ T apply(T left, T right) { return left + right; }
};

struct HalfSum {
    typedef unsigned short Element;
    static __device__ Element apply(Element left, Element right) {
        Element sum;
        asm("add.f16 %0, %1, %2;" : "=h"(sum) : "h"(left), "h"(right));
        return sum;
    }
};

// A bfloat16 is the upper half of a float. The sum is rounded to the nearest, ties to even.
struct BfloatSum {
    typedef unsigned short Element;
    static __device__ Element apply(Element left, Element right) {
        unsigned sum = __float_as_uint(__uint_as_float((unsigned)left << 16) + __uint_as_float((unsigned)right << 16));
        return (sum + 0x7fff + (sum >> 16 & 1)) >> 16;
    }
};

// As Operator::compose.
struct Compose {
    typedef unsigned char Element;
    static __device__ Element apply(Element left, Element right) {
        return ((left >> 4) * (right >> 4)) << 4 | (((left >> 4) * (right & 15) + (left & 15)) & 15);
    }
};

// A thread needs loads of 16 bytes to reach the memory's rate. What is misaligned goes element by element.
template <typename Operator> __device__ void reduce(const char *left, const char *right, char *result, size_t bytes) {
    typedef typename Operator::Element Element;
    struct __align__(16) Pack { Element elements[16 / sizeof(Element)]; };
    size_t first = (size_t)blockIdx.x * blockDim.x + threadIdx.x, stride = (size_t)gridDim.x * blockDim.x;
    size_t packs = ((size_t)left | (size_t)right | (size_t)result) % 16 ? 0 : bytes / 16;
    for (size_t at = first; at < packs; at += stride) {
        Pack a = ((const Pack *)left)[at], b = ((const Pack *)right)[at];
        for (unsigned lane = 0; lane < 16 / sizeof(Element); lane++)
            a.elements[lane] = Operator::apply(a.elements[lane], b.elements[lane]);
        ((Pack *)result)[at] = a;
    }
    for (size_t at = packs * (16 / sizeof(Element)) + first; at < bytes / sizeof(Element); at += stride)
        ((Element *)result)[at] = Operator::apply(((const Element *)left)[at], ((const Element *)right)[at]);
}

#define KERNEL(name, Operator) \
    extern "C" __global__ void name(const char *left, const char *right, char *result, size_t bytes) { \
        reduce<Operator>(left, right, result, bytes); \
    }

KERNEL(compose, Compose)
KERNEL(sum_8, Sum<unsigned char>)
KERNEL(sum_16, Sum<unsigned short>)
KERNEL(sum_32, Sum<unsigned>)
KERNEL(sum_64, Sum<unsigned long long>)
KERNEL(sum_float16, HalfSum)
KERNEL(sum_bfloat16, BfloatSum)
KERNEL(sum_float32, Sum<float>)
KERNEL(sum_float64, Sum<double>)
