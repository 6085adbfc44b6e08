package gpu

import (
	"cmp"
	"encoding/hex"
	"fmt"

	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
)

// UUIDs returns that of each GPU, without starting any. Unlike a GPU's number, it is the same in every process.
func UUIDs() ([]string, error) {
	count, err := Count()
	if err != nil {
		return nil, err
	}
	cu, _ := nvidia.LoadDriver()
	uuids := make([]string, count)
	for i := range uuids {
		var handle int32
		var uuid [16]byte
		if err := cmp.Or(cu.DeviceGet(&handle, int32(i)), cu.DeviceGetUUID(&uuid, handle)).Err(); err != nil {
			return nil, fmt.Errorf("cannot identify GPU %d: %w", i, err)
		}
		uuids[i] = hex.EncodeToString(uuid[:])
	}
	return uuids, nil
}
