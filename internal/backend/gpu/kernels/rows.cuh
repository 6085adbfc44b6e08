// Ways to go over buffers that are made of rows.

// The n values of b from lo on, or as many as there are.
inline Buffer section(Buffer b, i64 lo, i64 n) { return {b.as<u8>() + lo * (b.type == Float32 ? 4 : 2), min(n, b.len - lo), b.type}; }

// The row of b that is this block's, where each has one.
inline Buffer ownRow(Buffer b) {
  i64 width = b.len / gridDim.x;
  return section(b, blockIdx.x * width, width);
}

// Calls visit(column, value) on this thread's share of a row that its block divides.
template <class Visit>
void visitRow(Buffer row, Visit visit) {
  for (i64 i : eachInBlock(row.len, 4)) {
    Quad v = row.quad(i);
#pragma unroll
    for (int j = 0; j < 4; j++) {
      if (i + j < row.len) visit(i + j, v[j]);
    }
  }
}

// Sets this thread's share of dst, which the grid divides, to f(row, column, the same value of src). That may be absent.
template <class F>
void mapRows(Buffer dst, Buffer src, i64 rows, F f) {
  i64 width = dst.len / rows;
  for (i64 i : each(dst.len, 4)) {
    Quad v = src.quad(i);
    i64 row = i / width, column = i % width;
#pragma unroll
    for (int j = 0; j < 4; j++) {
      if (row < rows) v[j] = f(row, column, v[j]);
      if (++column == width) row++, column = 0;
    }
    dst.setQuad(i, v);
  }
}
