import errno
import os
from unittest import mock

import pytest

from dumpline.blobs.urls import open_blobs
from dumpline.errors import Unavailable


@pytest.mark.parametrize(("code", "advised"), [(errno.EACCES, True), (errno.EROFS, True), (errno.EIO, False)])
def test_a_folder_that_may_not_be_written_says_to_choose_another(tmp_path, code, advised):
    blobs = open_blobs(str(tmp_path))
    refusal = OSError(code, os.strerror(code))  # root may write anywhere, so a mode would not do
    with mock.patch("os.makedirs", side_effect=refusal), pytest.raises(Unavailable, match=refusal.strerror) as caught:
        blobs.swap("key", None, b"value")
    assert ("--store" in str(caught.value)) == advised
