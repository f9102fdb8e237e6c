// Real BLAS and LAPACK routines for one thread, with the arguments and the storage of the
// originals: column-major matrices, and pivots that count from 1.

template <class T> __device__ inline void exchange(T& x, T& y) {
  const T old = x;
  x = y;
  y = old;
}

template <class T>
__device__ void trsv(char part, char trans, char diagonal, int n, const T* a, int64 lda, T* x,
                     int64 step) {
  const bool forwards = (part == 'L') == (trans == 'N');
  const int64 down = trans == 'N' ? 1 : lda, along = trans == 'N' ? lda : 1;
  for (int done = 0; done < n; done++) {
    const int i = forwards ? done : n - 1 - done, first = forwards ? 0 : i + 1;
    T rest = x[i * step];
    for (int j = first; j < first + done; j++) rest -= a[i * down + j * along] * x[j * step];
    x[i * step] = diagonal == 'U' ? rest : rest / a[i * (lda + 1)];
  }
}

// Only from the right.
template <class T>
__device__ void trsm(char, char part, char trans, char diagonal, int m, int n, T scale,
                     const T* a, int64 lda, T* b, int64 ldb) {
  for (int i = 0; i < m; i++) {
    for (int j = 0; j < n; j++) b[i + j * ldb] *= scale;
    trsv(part, trans == 'N' ? 'T' : 'N', diagonal, n, a, lda, b + i, ldb);
  }
}

// Only of the upper triangle.
template <class T> __device__ void potrf(char, int n, T* a, int64 lda, int* status) {
  *status = 0;
  for (int j = 0; j < n; j++) {
    T* column = a + j * lda;
    trsv('U', 'T', 'N', j, a, lda, column, 1);
    T rest = column[j];
    for (int i = 0; i < j; i++) rest -= column[i] * column[i];
    if (!(rest > 0)) {
      *status = j + 1;
      return;
    }
    column[j] = (T)sqrt((float64)rest);
  }
}

template <class T>
__device__ void laswp(int n, T* a, int64 lda, int first, int last, const int* pivots, int step) {
  for (int j = 0; j < n; j++)
    for (int done = 0; done <= last - first; done++) {
      const int row = step > 0 ? first + done : last - done;
      exchange(a[row - 1 + j * lda], a[pivots[row - 1] - 1 + j * lda]);
    }
}

template <class T> __device__ inline T magnitude(T x) { return x < 0 ? -x : x; }

template <class T> __device__ void getrf(int m, int n, T* a, int64 lda, int* pivots, int*) {
  for (int k = 0; k < m && k < n; k++) {
    T* column = a + k * lda;
    int best = k;
    for (int i = k + 1; i < m; i++)
      if (magnitude(column[i]) > magnitude(column[best])) best = i;
    pivots[k] = best + 1;
    laswp(n, a, lda, k + 1, k + 1, pivots, 1);
    if (column[k] != 0)
      for (int i = k + 1; i < m; i++) column[i] /= column[k];
    for (int j = k + 1; j < n; j++)
      for (int i = k + 1; i < m; i++) a[i + j * lda] -= column[i] * a[k + j * lda];
  }
}

template <class T>
__device__ void getrs(char trans, int n, int count, const T* lu, int64 lda, const int* pivots, T* b,
                      int64 ldb, int*) {
  const bool plain = trans == 'N';
  if (plain) laswp(count, b, ldb, 1, n, pivots, 1);
  for (int j = 0; j < count; j++) {
    trsv(plain ? 'L' : 'U', trans, plain ? 'U' : 'N', n, lu, lda, b + j * ldb, 1);
    trsv(plain ? 'U' : 'L', trans, plain ? 'N' : 'U', n, lu, lda, b + j * ldb, 1);
  }
  if (!plain) laswp(count, b, ldb, 1, n, pivots, -1);
}

template <class T>
__device__ void gttrf(int n, T* lower, T* middle, T* upper, T* fill, int* pivots, int*) {
  for (int i = 0; i < n; i++) {
    const bool swaps = i + 1 < n && magnitude(lower[i]) > magnitude(middle[i]);
    pivots[i] = i + 1 + swaps;
    fill[i] = 0;
    if (i + 1 == n) return;
    if (swaps) {
      exchange(middle[i], lower[i]);
      exchange(upper[i], middle[i + 1]);
      if (i + 2 < n) exchange(fill[i], upper[i + 1]);
    }
    if (middle[i] != 0) lower[i] /= middle[i];
    middle[i + 1] -= lower[i] * upper[i];
    if (swaps && i + 2 < n) upper[i + 1] -= lower[i] * fill[i];
  }
}

template <class T>
__device__ void gttrs(char trans, int n, int count, const T* lower, const T* middle, const T* upper,
                      const T* fill, const int* pivots, T* b, int64 ldb, int*) {
  for (T* x = b; x < b + count * ldb; x += ldb) {
    if (trans == 'N') {
      for (int i = 0; i + 1 < n; i++) {
        exchange(x[i], x[pivots[i] - 1]);
        x[i + 1] -= lower[i] * x[i];
      }
      for (int i = n - 1; i >= 0; i--) {
        if (i + 1 < n) x[i] -= upper[i] * x[i + 1];
        if (i + 2 < n) x[i] -= fill[i] * x[i + 2];
        x[i] /= middle[i];
      }
    } else {
      for (int i = 0; i < n; i++) {
        if (i > 0) x[i] -= upper[i - 1] * x[i - 1];
        if (i > 1) x[i] -= fill[i - 2] * x[i - 2];
        x[i] /= middle[i];
      }
      for (int i = n - 2; i >= 0; i--) {
        x[i] -= lower[i] * x[i + 1];
        exchange(x[i], x[pivots[i] - 1]);
      }
    }
  }
}
