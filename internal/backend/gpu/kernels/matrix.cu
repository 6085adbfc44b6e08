// A row or column of a side, by its index on each axis.
struct Cursor {
  i64 outer, middle, inner;

  Cursor(const Side& s, i64 n) {
    n += s.First;
    inner = n % s.Inner.Len, n /= s.Inner.Len;
    middle = n % s.Middle.Len, outer = n / s.Middle.Len;
  }

  void advance(const Side& s) {
    if (++inner == s.Inner.Len) inner = 0, middle++;
    if (middle == s.Middle.Len) middle = 0, outer++;
  }

  Shift from(Shift start, const Side& s) const {
    const Shift &a = s.Outer.Step, &b = s.Middle.Step, &c = s.Inner.Step;
    return {start.At + outer * a.At + middle * b.At + inner * c.At, start.Y + outer * a.Y + middle * b.Y + inner * c.Y,
            start.X + outer * a.X + middle * b.X + inner * c.X};
  }
};

// Calls visit with the row, the column and the place of each element in this thread's share.
template <class Visit>
void eachElement(const MatrixMove& k, Visit visit) {
  const Matrix& m = k.View;
  for (i64 i : each((m.Rows.Len + k.Run - 1) / k.Run * m.Cols.Len)) {
    i64 col = i % m.Cols.Len, first = i / m.Cols.Len * k.Run, end = min(first + k.Run, m.Rows.Len);
    Shift top = Cursor(m.Cols, col).from(m.Origin, m.Cols);
    Cursor cursor(m.Rows, first);
    for (i64 row = first; row < end; row++, cursor.advance(m.Rows)) visit(row, col, cursor.from(top, m.Rows));
  }
}

KERNEL(loadMatrix, MatrixMove) {
  const Matrix& m = k.View;
  eachElement(k, [&](i64 row, i64 col, Shift at) {
    bool inside = at.Y >= 0 && at.Y < m.Height && at.X >= 0 && at.X < m.Width;
    k.Copy.set(row * m.Cols.Len + col, inside ? m.Data[at.At] : 0.f);
  });
}

KERNEL(storeMatrix, MatrixMove) {
  const Matrix& m = k.View;
  eachElement(k, [&](i64 row, i64 col, Shift at) {
    float v = k.Copy[row * m.Cols.Len + col];
    m.Data.set(at.At, k.Bias ? v + k.Bias[m.Transposed ? m.Rows.First + row : m.Cols.First + col] : v);
  });
}
