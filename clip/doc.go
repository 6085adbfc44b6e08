// Package clip holds the arithmetic between a gradient and its update. It does no I/O.
//
// A [Ledger] is one chunk's norm state. Each write to a gradient replaces its entry, and each step resets them all, so
// the norm is right however many backward passes came before the step. A [Rule] turns the ledgers' total into a
// clipping factor, and a [Scaler] moves the loss scale. Both come down to numbers that the update kernel takes, so
// neither costs a pass over memory.
package clip
