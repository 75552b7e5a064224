// The E-step on a GPU. Every kernel treats a point alone and in a fixed order, and every sum over
// points is taken in 64-bit integers, so that the bits depend neither on batches nor on ranks.
//
// Fixed at compilation: H units, D values, C candidates, G = max_active, S multi-unit states,
// SIGNED, MISSING (NaN in y), and CHUNK, the pixels of the candidates held in shared memory.
// A point's states lie in the order: H single-unit states, S multi-unit states, the empty state.

#define K (H + S + 1)
#define ALL_LANES 0xffffffffu
#define INFINITE __int_as_float(0x7f800000)

typedef unsigned short slot_t;
typedef unsigned long long sum_t;
enum { ERROR_ONLY, L1, L2, JOINED };

__device__ __forceinline__ float combine(float a, float b) {
    return SIGNED ? (fabsf(b) > fabsf(a) ? b : a) : fmaxf(a, b);
}

__device__ __forceinline__ bool absent(float y) { return MISSING && y != y; }

template <typename T> __device__ __forceinline__ T warp_sum(T x) {
    for (int step = 16; step; step /= 2) x += __shfl_xor_sync(ALL_LANES, x, step);
    return x;
}

// The term on the grid of the exact sums: `grid` is the number of steps in 1.
__device__ __forceinline__ long long on_grid(double x, double grid) {
    return __double2ll_rn(x * grid);
}

// Every unit against every point, tiled like a matrix product: a block takes 64 points by 64 units.
// JOINED writes to `scores` the error left when the unit joins `explanation`. The other modes write
// the single-unit errors and, for L1 and L2, that selection's score.
template <int MODE>
__global__ void __launch_bounds__(256) scan_units(
    const float* y, const float* w, const float* explanation, int n, float* errors, float* scores
) {
    __shared__ __align__(16) float ys[16][68], ws[16][68], es[16][68];
    const int t0 = blockIdx.x * 64, h0 = blockIdx.y * 64;
    const int ti = threadIdx.x / 16 * 4, hi = threadIdx.x % 16 * 4;
    float error[4][4] = {}, score[4][4] = {};
    for (int d0 = 0; d0 < D; d0 += 16) {
        for (int i = threadIdx.x; i < 1024; i += 256) {
            const int row = i / 16, d = d0 + i % 16;
            const size_t at = (size_t)(t0 + row) * D + d;
            const bool inside = d < D && t0 + row < n;
            ys[i % 16][row] = inside ? y[at] : 0.f;
            if (MODE == JOINED) es[i % 16][row] = inside ? explanation[at] : 0.f;
            ws[i % 16][row] = d < D && h0 + row < H ? w[(size_t)(h0 + row) * D + d] : 0.f;
        }
        __syncthreads();
        float part[4][4] = {};  // summed in two levels, for accuracy
#pragma unroll
        for (int d = 0; d < 16; d++)
#pragma unroll
            for (int a = 0; a < 4; a++)
#pragma unroll
                for (int b = 0; b < 4; b++) {
                    const float weight = ws[d][hi + b], value = ys[d][ti + a];
                    float miss = (MODE == JOINED ? combine(es[d][ti + a], weight) : weight) - value;
                    if (absent(value)) miss = 0.f;
                    part[a][b] += miss * miss;
                    const float over = fmaxf(miss, 0.f);
                    if (MODE == L1) score[a][b] += over;
                    if (MODE == L2) score[a][b] += over * over;
                }
#pragma unroll
        for (int i = 0; i < 16; i++) error[i / 4][i % 4] += part[i / 4][i % 4];
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < 16; i++) {
        const int a = i / 4, b = i % 4, t = t0 + ti + a, h = h0 + hi + b;
        if (t >= n || h >= H) continue;
        if (MODE != JOINED) errors[(size_t)t * K + h] = error[a][b];
        scores[(size_t)t * H + h] = MODE == L1 || MODE == L2 ? score[a][b] : error[a][b];
    }
}

// A warp a point: fill slots `first` to `last` with the best units not yet taken, ties going to the
// lower index. Then add the best of them to the explanation, or, after the last slot, sort them.
__global__ void take_best(
    float* scores, const float* w, int first, int last, int* candidates, float* explanation
) {
    const int t = blockIdx.x, lane = threadIdx.x;
    float* score = scores + (size_t)t * H;
    int* mine = candidates + (size_t)t * C;
    for (int slot = lane; slot < first; slot += 32) score[mine[slot]] = INFINITE;
    for (int slot = first; slot < last; slot++) {
        __syncwarp();
        float low = INFINITE;
        int best = 0;
        for (int h = lane; h < H; h += 32)
            if (score[h] < low) low = score[h], best = h;
        for (int step = 16; step; step /= 2) {
            const float other = __shfl_xor_sync(ALL_LANES, low, step);
            const int unit = __shfl_xor_sync(ALL_LANES, best, step);
            if (other < low || (other == low && unit < best)) low = other, best = unit;
        }
        if (lane == 0) mine[slot] = best, score[best] = INFINITE;
    }
    __syncwarp();
    if (last < C) {
        float* so_far = explanation + (size_t)t * D;
        for (int d = lane; d < D; d += 32)
            so_far[d] = combine(first ? so_far[d] : 0.f, w[(size_t)mine[first] * D + d]);
    } else if (lane == 0) {
        for (int i = 1; i < C; i++)
            for (int j = i; j > 0 && mine[j - 1] > mine[j]; j--) {
                const int unit = mine[j];
                mine[j] = mine[j - 1], mine[j - 1] = unit;
            }
    }
}

__device__ __forceinline__ float4 combine(float4 a, float4 b) {
    return {combine(a.x, b.x), combine(a.y, b.y), combine(a.z, b.z), combine(a.w, b.w)};
}

// A block a point. Shared memory is the limit here, so a thread takes a family: up to four states
// that differ only in their last slot. Its row of `families` holds the G slots of their parent
// (repeating the last), their four last slots, and their four numbers (-1 for none).
__global__ void __launch_bounds__(512) state_errors(
    const float* y, const float* w, const int* candidates, const int* families, int n_families,
    float* errors
) {
    __shared__ float4 rows[C + 1][CHUNK / 4 + 1];  // an odd pitch spreads the rows over the banks
    const int t = blockIdx.x;
    for (int d0 = 0; d0 < D; d0 += CHUNK) {
        __syncthreads();
        for (int i = threadIdx.x; i < (C + 1) * CHUNK; i += blockDim.x) {
            const int slot = i / CHUNK, d = d0 + i % CHUNK;
            float value = d < D ? y[(size_t)t * D + d] : 0.f;
            if (d >= D || absent(value)) value = 0.f;
            else if (slot < C)  // a maximum commutes with subtracting y
                value = w[(size_t)candidates[(size_t)t * C + slot] * D + d] - (SIGNED ? 0.f : value);
            ((float*)rows[slot])[i % CHUNK] = value;
        }
        __syncthreads();
        const int length = min(CHUNK, D - d0 + 3) / 4;
        for (int f = threadIdx.x; f < n_families; f += blockDim.x) {
            const int* family = families + (size_t)f * (G + 8);
            const float4* row[G + 4];
#pragma unroll
            for (int j = 0; j < G + 4; j++) row[j] = rows[family[j]];
            float sum[4] = {};
            for (int i = 0; i < length; i++) {
                float4 parent = row[0][i];
#pragma unroll
                for (int j = 1; j < G - 1; j++) parent = combine(parent, row[j][i]);
#pragma unroll
                for (int k = 0; k < 4; k++) {
                    float4 m = combine(parent, row[G + k][i]);
                    if (SIGNED) {
                        const float4 target = rows[C][i];
                        m = {m.x - target.x, m.y - target.y, m.z - target.z, m.w - target.w};
                    }
                    sum[k] += m.x * m.x + m.y * m.y + m.z * m.z + m.w * m.w;
                }
            }
#pragma unroll
            for (int k = 0; k < 4; k++) {
                if (family[G + 4 + k] < 0) continue;
                float* error = errors + (size_t)t * K + H + family[G + 4 + k];
                *error = (d0 ? *error : 0.f) + sum[k];
            }
        }
    }
}

// A warp a point: turn its errors into q, in place. `summary` (3, n) gets the log of
// Σ exp(log odds − precision·error), the mean error, and the number of observed values.
__global__ void normalise(
    const float* y, const int* candidates, const slot_t* members, const unsigned char* sizes,
    const double* log_odds, double precision, int n, float* errors, double* summary
) {
    const int t = blockIdx.x, lane = threadIdx.x;
    float* error = errors + (size_t)t * K;
    double norm = 0;
    int observed = 0;
    for (int d = lane; d < D; d += 32) {
        const float value = y[(size_t)t * D + d];
        if (!absent(value)) norm += (double)value * value, observed++;
    }
    norm = warp_sum(norm), observed = warp_sum(observed);
    if (lane == 0) error[K - 1] = norm;
    __syncwarp();
    auto log_joint = [&](int k) {
        double odds = k < H ? log_odds[k] : 0.0;
        if (k >= H && k < K - 1)
            for (int j = 0; j < sizes[k - H]; j++)
                odds += log_odds[candidates[(size_t)t * C + members[(size_t)(k - H) * G + j]]];
        return odds - precision * error[k];
    };
    double top = -INFINITE, mass = 0, weighted = 0;
    for (int k = lane; k < K; k += 32) top = fmax(top, log_joint(k));
    for (int step = 16; step; step /= 2) top = fmax(top, __shfl_xor_sync(ALL_LANES, top, step));
    for (int k = lane; k < K; k += 32) {
        const float below = log_joint(k) - top, p = below > -30.f ? expf(below) : 0.f;
        mass += p, weighted += (double)p * error[k];
        error[k] = p;
    }
    mass = warp_sum(mass), weighted = warp_sum(weighted);
    for (int k = lane; k < K; k += 32) error[k] /= (float)mass;
    if (lane == 0)
        summary[t] = top + log(mass), summary[n + t] = weighted / mass, summary[2 * n + t] = observed;
}

// A block a point: add its marginals, and its multi-unit states with q >= limit.
__global__ void __launch_bounds__(128) add_multi_unit(
    const float* y, const float* w, const int* candidates, const slot_t* members,
    const unsigned char* sizes, const float* q_all, const int* signs, float limit, int count_usage,
    double grid, sum_t* numerators, sum_t* denominators, sum_t* activity, sum_t* usage
) {
    __shared__ sum_t shares[C];
    __shared__ unsigned likely[4];
    const int t = blockIdx.x, sign = signs[t];
    const float* q = q_all + (size_t)t * K;
    const int* units = candidates + (size_t)t * C;
    auto add_marginal = [&](int h, long long steps) {
        if (steps && sign) atomicAdd(activity + h, sign * steps);
        if (steps && count_usage) atomicAdd(usage + h, steps);
    };
    for (int slot = threadIdx.x; slot < C; slot += 128) shares[slot] = 0;
    for (int h = threadIdx.x; h < H; h += 128) add_marginal(h, on_grid(q[h], grid));
    for (int s0 = 0; s0 < S; s0 += 128) {
        __syncthreads();
        const int own = s0 + threadIdx.x;
        const float own_mass = own < S ? q[H + own] : 0.f;
        if (const long long steps = on_grid(own_mass, grid))
            for (int j = 0; j < sizes[own]; j++)
                atomicAdd(shares + members[(size_t)own * G + j], steps);
        const unsigned found = __ballot_sync(ALL_LANES, sign && own_mass >= limit);
        if (threadIdx.x % 32 == 0) likely[threadIdx.x / 32] = found;
        __syncthreads();
        for (int word = 0; word < 4; word++)
            for (unsigned left = likely[word]; left; left &= left - 1) {
                const int s = s0 + 32 * word + __ffs(left) - 1, size = sizes[s];
                size_t row[G];
#pragma unroll
                for (int j = 0; j < G; j++) row[j] = (size_t)units[members[(size_t)s * G + j]] * D;
                for (int d = threadIdx.x; d < D; d += 128) {
                    const float value = y[(size_t)t * D + d];
                    if (absent(value)) continue;
                    float power[G], largest = 0.f, sum = 0.f;
#pragma unroll
                    for (int j = 0; j < G; j++)
                        power[j] = fmaxf(fabsf(w[row[j] + d]), 1e-30f),
                        largest = fmaxf(largest, power[j]);
#pragma unroll
                    for (int j = 0; j < G; j++) {
                        const float r = power[j] / largest, r2 = r * r, r4 = r2 * r2, r8 = r4 * r4;
                        power[j] = j < size ? r8 * r8 * r2 * r : 0.f;
                        sum += power[j] * r;
                    }
                    const float factor = q[H + s] * __powf(sum, -0.95f);
#pragma unroll
                    for (int j = 0; j < G; j++) {
                        const double a = sign * (double)(power[j] * factor);
                        if (const long long steps = on_grid(a, grid))
                            atomicAdd(denominators + row[j] + d, steps);
                        if (const long long steps = on_grid(a * value, grid))
                            atomicAdd(numerators + row[j] + d, steps);
                    }
                }
            }
    }
    __syncthreads();
    for (int slot = threadIdx.x; slot < C; slot += 128) add_marginal(units[slot], shares[slot]);
}

// A block takes one unit, 256 points and up to 2048 pixels: add that unit's single-unit states.
__global__ void __launch_bounds__(256) add_single_unit(
    const float* y, const float* q, const int* signs, int n, float limit, double grid,
    sum_t* numerators, sum_t* denominators
) {
    __shared__ int count, points[256];
    __shared__ double masses[256];
    const int h = blockIdx.x, t = blockIdx.y * 256 + threadIdx.x;
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    if (t < n && signs[t] && q[(size_t)t * K + h] >= limit) {
        const int place = atomicAdd(&count, 1);
        points[place] = t, masses[place] = signs[t] * (double)q[(size_t)t * K + h];
    }
    __syncthreads();
    if (!count) return;
    const int end = min(D, (int)(blockIdx.z + 1) * 2048);
    long long all = 0;
    for (int i = 0; i < count; i++) all += on_grid(masses[i], grid);
    for (int d = blockIdx.z * 2048 + threadIdx.x; d < end; d += 256) {
        long long above = 0, below = all;
#pragma unroll 4
        for (int i = 0; i < count; i++) {
            const float value = y[(size_t)points[i] * D + d];
            if (absent(value)) below -= on_grid(masses[i], grid);
            else above += on_grid(masses[i] * value, grid);
        }
        atomicAdd(numerators + (size_t)h * D + d, above);
        atomicAdd(denominators + (size_t)h * D + d, below);
    }
}
