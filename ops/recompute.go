package ops

import "fmt"

// Recompute returns f(), trading time for memory: what operators compute within f is not saved for backward, but
// computed again from f's inputs when a gradient rule first reads it. That repeats the operators' Forward functions,
// and only those that the value depends on; f itself runs once. The graph and all bits are as they would be without it.
//
// Three things are still saved as usual: an operator's state, a result made from no input or by an [Op] marked Once,
// and whatever a tensor views when f returns. So f should free every tensor but its result. Calls may be nested, and the inner one's result
// is then saved too. A value that was computed again stays in memory until its last rule has run, so a backward
// with Retain ends with all of them there.
func (t *Tape) Recompute(f func() *Tensor) *Tensor {
	first, outer := len(t.storages), t.recomputing
	t.recomputing = !t.options.NoGrad
	defer func() {
		t.recomputing = outer
		for i := first; i < len(t.storages); i++ {
			if s := t.storages[i]; s.holders > 0 {
				s.dropRecipe()
			}
		}
	}()
	return f()
}

func (s *storage) keepRecipe(r *recipe) {
	s.recipe = r
	r.inputs.each((*storage).save)
}

// dropRecipe frees whatever was kept only to rebuild s.
func (s *storage) dropRecipe() {
	if r := s.recipe; r != nil {
		s.recipe = nil
		r.inputs.each((*storage).forget)
	}
}

// rebuild follows s's recipe, for the last time.
func (s *storage) rebuild() error {
	r := s.recipe
	return r.inputs.whileResident(func() error {
		if err := s.allocate(); err != nil {
			return fmt.Errorf("recomputing %s: %w", r.op, err)
		}
		s.rebuilt = true
		s.dropRecipe()
		state, err := r.follow(r.op+" recomputed", s)
		if err != nil {
			return fmt.Errorf("recomputing %s: %w", r.op, err)
		}
		operands{state}.each((*storage).drop)
		return nil
	})
}
