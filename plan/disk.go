package plan

import (
	"cmp"
	"slices"

	"github.com/zeroshard/zeroshard/internal/host/system"
	"github.com/zeroshard/zeroshard/internal/model/language"
	"github.com/zeroshard/zeroshard/internal/train/finetune"
	"github.com/zeroshard/zeroshard/zero"
)

// A Volume is a file system, with the job's folders that are on it.
type Volume struct {
	Folders []string `json:"folders"`
	Needs   int64    `json:"needs"`
	Free    int64    `json:"free"`
}

// findRoom fills in the plan's download, results and volumes. It counts the swap file of one process.
func (p *Plan) findRoom(job Job, model *language.Model, specs []zero.Spec, tokenBytes int64) error {
	file, _ := model.Files()
	download, cache := model.Download()
	p.Download, p.Results = download, finetune.ResultBytes(file, specs)
	var names []string
	for _, need := range []struct {
		folder string
		bytes  int64
	}{{job.Out, p.Results + p.CheckpointDisk}, {job.OffloadDir, p.Disk + tokenBytes}, {cache, p.Download}} {
		if need.bytes == 0 {
			continue
		}
		name, unnamed := system.Volume(need.folder)
		free, err := system.FreeDisk(need.folder)
		if err := cmp.Or(err, unnamed); err != nil {
			return err
		}
		if !slices.Contains(names, name) {
			names, p.Volumes = append(names, name), append(p.Volumes, Volume{Free: free})
		}
		v := &p.Volumes[slices.Index(names, name)]
		if v.Needs += need.bytes; !slices.Contains(v.Folders, need.folder) {
			v.Folders = append(v.Folders, need.folder)
		}
	}
	return nil
}
