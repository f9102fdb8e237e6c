/* The way into a compiled program from C, and what the program needs in place of Python.

   settings.h is written for each library. It has the numbers of errors and statuses,
   MESSAGE_BYTES and HAS_PROCESSOR. */

#include <fenv.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime.h"
#include "settings.h"

void funcgrad_run(const void **addresses, int64_t *status);

/* Working memory that no call is using. Calls take it and give it back atomically. */
void *funcgrad_spare FUNCGRAD_PROVIDES("arena.spare") = NULL;

__attribute__((destructor)) static void free_spare(void) {
    free(__atomic_exchange_n(&funcgrad_spare, NULL, __ATOMIC_SEQ_CST));
}

/* The caller may trap on NaNs, round otherwise, or flush small numbers to zero. A program computes
   both sides of a choice, so it raises exceptions that mean nothing. */
static void enter_default_arithmetic(fenv_t *saved) {
    fegetenv(saved);
    fesetenv(FE_DFL_ENV);
}

typedef void task_function(void *context, int64_t chunk);

void funcgrad_run_chunks(task_function *task, void *context, int64_t chunks, int64_t *status)
    FUNCGRAD_PROVIDES("threads.run_chunks");

void funcgrad_run_chunks(task_function *task, void *context, int64_t chunks, int64_t *status) {
    (void)status;
#ifdef _OPENMP
#pragma omp parallel
    {
        fenv_t saved;
        enter_default_arithmetic(&saved);
#pragma omp for schedule(static)
        for (int64_t chunk = 0; chunk < chunks; chunk++) task(context, chunk);
        fesetenv(&saved);
    }
#else
    for (int64_t chunk = 0; chunk < chunks; chunk++) task(context, chunk);
#endif
}

/* In place of Python code that raises. The program takes the lack of an answer for a failure. */
void funcgrad_stay_silent(void) {}

static _Thread_local struct {
    int error;
    long long culprit;
    char text[MESSAGE_BYTES];
} latest;

static int failed(int error, long long culprit) {
    latest.error = error;
    latest.culprit = culprit;
    return error;
}

const char *funcgrad_message(const struct funcgrad_program *program, int error) {
    if (error < 0 || error >= program->message_count) return "There is no error with this number.";
    char *end = latest.text;
    for (const char *letter = program->messages[error]; *letter; letter++) {
        if (*letter != FUNCGRAD_CULPRIT)
            *end++ = *letter;
        else if (error == latest.error)
            end += sprintf(end, "%lld", latest.culprit);
        else
            *end++ = '?';
    }
    *end = '\0';
    return latest.text;
}

static int total(const struct funcgrad_program *program) {
    return program->arguments + program->constants + program->results;
}

/* Whether the array at `position` shares memory with a result that comes after it. */
static int meets_result(const struct funcgrad_program *program, const void **addresses,
                        int position) {
    uintptr_t start = (uintptr_t)addresses[position], end = start + program->sizes[position];
    for (int result = total(program) - program->results; result < total(program); result++) {
        uintptr_t other = (uintptr_t)addresses[result], other_end = other + program->sizes[result];
        int are_filled = start < end && other < other_end;
        if (result > position && are_filled && start < other_end && other < end) return 1;
    }
    return 0;
}

static int check_pointers(const struct funcgrad_program *program, const void **addresses) {
    for (int position = 0; position < total(program); position++) {
        int is_result = position >= total(program) - program->results;
        int parameter = position + 1 - (is_result ? program->constants : 0);
        if (!addresses[position] && program->sizes[position]) return failed(BAD_POINTER, parameter);
        if (is_result && meets_result(program, addresses, position))
            return failed(BAD_POINTER, parameter);
    }
    return 0;
}

static int run(const void **addresses) {
    int64_t status[2] = {0, 0};
    fenv_t saved;
    enter_default_arithmetic(&saved);
    funcgrad_run(addresses, status);
    fesetenv(&saved);
    if (!status[0]) return 0;
    if (status[0] == STATUS_OUT_OF_MEMORY) return failed(OUT_OF_MEMORY, status[1]);
    return failed(FIRST_FAILURE + (int)(status[0] - STATUS_FIRST_FAILURE), status[1]);
}

/* A program writes results while it still reads arguments, so step(u, u) needs a copy of u. */
static int run_on_copies(const struct funcgrad_program *program, const void **addresses,
                         size_t bytes) {
    char *copies = malloc(bytes), *next = copies;
    if (!copies) return failed(OUT_OF_MEMORY, (long long)bytes);
    for (int position = 0; position < program->arguments; position++) {
        if (!meets_result(program, addresses, position)) continue;
        addresses[position] = memcpy(next, addresses[position], program->sizes[position]);
        next += (program->sizes[position] + 15) / 16 * 16;
    }
    int error = run(addresses);
    free(copies);
    return error;
}

int funcgrad_call(const struct funcgrad_program *program, const void **addresses) {
    if (!(HAS_PROCESSOR)) return failed(WRONG_PROCESSOR, 0);
    int error = check_pointers(program, addresses);
    if (error) return error;
    size_t shared = 0;
    for (int position = 0; position < program->arguments; position++)
        if (meets_result(program, addresses, position)) shared += program->sizes[position] + 15;
    return shared ? run_on_copies(program, addresses, shared) : run(addresses);
}
