package fault

// A Refusal is an error whose remedy is in the terms of Go's API. A front end in another language knows it by its kind,
// and gives a remedy of its own.
type Refusal struct {
	Kind          Kind
	Cause, Remedy string
}

func (r *Refusal) Error() string { return r.Cause + "; " + r.Remedy }

// A Kind is what a front end needs to know of an error.
type Kind string

// The kinds of refusal.
const (
	PendingGradient Kind = "pending gradient" // a checkpoint would lose it
	OtherParameters Kind = "other parameters" // a checkpoint and a model do not have the same ones
	OtherRule       Kind = "other rule"       // a checkpoint has another kind of optimizer state
	OutOfStep       Kind = "out of step"      // ranks wait in different calls
	RanksDiffer     Kind = "ranks differ"     // in what they must agree on
)
