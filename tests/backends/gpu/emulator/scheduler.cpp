// Runs the threads of a launch on the host. Each runs as far as the rules of CUDA let it before
// another starts, so a missing barrier gives a wrong answer in one of the two orders.
#include <pthread.h>
#include <stdlib.h>
#include <ucontext.h>

struct Position { unsigned x; };
extern "C" { thread_local Position threadIdx, blockIdx; }

namespace {
constexpr unsigned MOST_THREADS = 256, WARP = 32, STACK_BYTES = 1 << 16, HOST_THREADS = 4;
enum State { READY, AT_SHUFFLE, AT_BARRIER, FINISHED };
using Kernel = void (*)(void**);

struct Fibre {
  ucontext_t context;
  State state;
  unsigned long long offered, received;
  unsigned distance;
  char stack[STACK_BYTES];
} fibres[MOST_THREADS];
ucontext_t scheduler;
Kernel kernel;
void** arguments;
unsigned blocks, threads;
bool backwards;

unsigned ordered(unsigned position, unsigned count) {
  return backwards ? count - 1 - position : position;
}

void pause_in(State state) {
  fibres[threadIdx.x].state = state;
  swapcontext(&fibres[threadIdx.x].context, &scheduler);
}

void run_thread() {
  kernel(arguments);
  pause_in(FINISHED);
}

// Runs a warp to its next barrier or its end. Returns false if its threads part ways.
bool run_warp(Fibre* warp) {
  while (true) {
    for (unsigned turn = 0; turn < WARP; turn++) {
      threadIdx.x = warp - fibres + ordered(turn, WARP);
      swapcontext(&scheduler, &fibres[threadIdx.x].context);
    }
    for (unsigned lane = 0; lane < WARP; lane++) {
      if (warp[lane].state != warp->state) return false;
      if (warp->state == AT_SHUFFLE) warp[lane].received = warp[lane ^ warp[lane].distance].offered;
    }
    if (warp->state != AT_SHUFFLE) return true;
  }
}

bool run_block_on_fibres() {
  for (Fibre* fibre = fibres; fibre < fibres + threads; fibre++) {
    getcontext(&fibre->context);
    fibre->context.uc_stack = {fibre->stack, 0, STACK_BYTES};
    makecontext(&fibre->context, run_thread, 0);
  }
  do {
    for (unsigned turn = 0; turn < threads / WARP; turn++)
      if (!run_warp(fibres + WARP * ordered(turn, threads / WARP))) return false;
    for (unsigned thread = 0; thread < threads; thread++)
      if (fibres[thread].state != fibres->state) return false;
  } while (fibres->state != FINISHED);
  return true;
}

void run_blocks(unsigned first, unsigned step) {
  for (unsigned block = first; block < blocks; block += step)
    for (unsigned turn = 0; turn < threads; turn++) {
      blockIdx.x = ordered(block, blocks);
      threadIdx.x = ordered(turn, threads);
      kernel(arguments);
    }
}

void* run_share(void* first) {
  run_blocks((unsigned long)first, HOST_THREADS);
  return nullptr;
}
}  // namespace

extern "C" void __syncthreads() { pause_in(AT_BARRIER); }

extern "C" unsigned long long exchange_in_warp(unsigned long long bits, int distance) {
  Fibre& fibre = fibres[threadIdx.x];
  if (distance >= (int)WARP) abort();
  fibre.offered = bits;
  fibre.distance = distance;
  pause_in(AT_SHUFFLE);
  return fibre.received;
}

// Returns whether all threads of each block met at the same barriers and shuffles.
extern "C" bool launch(Kernel function, void** pointers, unsigned block_count,
                       unsigned thread_count, bool synchronises, bool reversed) {
  kernel = function, arguments = pointers, blocks = block_count, threads = thread_count;
  backwards = reversed;
  if (synchronises) {
    for (unsigned block = 0; block < blocks; block++) {
      blockIdx.x = ordered(block, blocks);
      if (!run_block_on_fibres()) return false;
    }
  } else if (blocks < 256) {
    run_blocks(0, 1);
  } else {
    // Large grids get real threads, under which an update that is not atomic loses values.
    pthread_t workers[HOST_THREADS];
    for (unsigned long n = 0; n < HOST_THREADS; n++)
      pthread_create(workers + n, nullptr, run_share, (void*)n);
    for (pthread_t worker : workers) pthread_join(worker, nullptr);
  }
  return true;
}
