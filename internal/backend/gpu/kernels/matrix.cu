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

// Element i of blocks of NF4, as package cpu lays them out.
inline float fromNF4(const u32* words, i64 i) {
  constexpr float levels[] = {-1.f, -0.6961928009986877f, -0.5250730514526367f, -0.39491748809814453f, -0.28444138169288635f,
                              -0.18477343022823334f, -0.09105003625154495f, 0.f, 0.07958029955625534f, 0.16093020141124725f,
                              0.24611230194568634f, 0.33791524171829224f, 0.44070982933044434f, 0.5626170039176941f,
                              0.7229568362236023f, 1.f};
  const u32* block = words + i / 64 * 9;
  return levels[block[1 + i % 8] >> i % 64 / 8 * 4 & 15] * __uint_as_float(block[0]);
}

KERNEL(loadMatrix, MatrixMove) {
  const Matrix& m = k.View;
  eachElement(k, [&](i64 row, i64 col, Shift at) {
    bool inside = at.Y >= 0 && at.Y < m.Height && at.X >= 0 && at.X < m.Width;
    k.Copy.set(row * m.Cols.Len + col, !inside ? 0.f : m.Data.type == NF4 ? fromNF4(m.Data.as<u32>(), at.At) : m.Data[at.At]);
  });
}

KERNEL(storeMatrix, MatrixMove) {
  const Matrix& m = k.View;
  eachElement(k, [&](i64 row, i64 col, Shift at) {
    float v = k.Copy[row * m.Cols.Len + col];
    m.Data.set(at.At, k.Bias ? v + k.Bias[m.Transposed ? m.Rows.First + row : m.Cols.First + col] : v);
  });
}
