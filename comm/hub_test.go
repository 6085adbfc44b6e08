package comm

import (
	"testing"

	"github.com/zeroshard/zeroshard/internal/rendezvous"
	"github.com/zeroshard/zeroshard/internal/transporttest"
)

func TestHub(t *testing.T) {
	transporttest.Run(t, func(ranks int) (seats []rendezvous.Transport) {
		hub := newHub(ranks)
		for rank := range ranks {
			seats = append(seats, hub.seat(rank))
		}
		return seats
	})
}
