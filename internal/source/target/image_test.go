package target

import (
	"fmt"
	"testing"
)

var (
	passwd = []byte("root:x:0:0::/root:/bin/sh\napp:x:1000:100::/:/bin/sh\n")
	groups = []byte("video:x:44:other,app\nusers:x:100:\n")
)

func TestLookUpUser(t *testing.T) {
	for setting, want := range map[string]string{
		"app": "1000 [44 100]", "1000": "1000 [44 100]", "app:video": "1000 [44]", "7:8": "7 [8]", "7": "7 [0]",
		"ghost": "65534 [0]",
	} {
		uid, gids, err := lookUpUser(setting, passwd, groups)
		if got := fmt.Sprint(uid, gids); got != want || (err != nil) != (setting == "ghost") {
			t.Errorf("%s is %s (%v), want %s", setting, got, err, want)
		}
	}
}

func FuzzLookUpUser(f *testing.F) {
	f.Add("app:video", passwd, groups)
	f.Fuzz(func(t *testing.T, setting string, passwd, groups []byte) {
		if _, gids, err := lookUpUser(setting, passwd, groups); len(gids) == 0 {
			t.Errorf("%q has no group (%v)", setting, err)
		}
	})
}
