"""DICOM and NIfTI volumes: generated ones, and samples written by other software."""

import itertools
import shutil
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
from PIL import Image, ImageOps
from pydicom import encaps, uid

import latentjax
from latentjax.config.reading import Reading
from latentjax.data.scans.series import read_series
from latentjax.data.sources import read_cohort
from latentjax.errors import InputError
from latentjax.runtime.machine import cache_folder

PYDICOM_FILES = Path(pydicom.__file__).parent / "data/test_files"
AXIAL = [1, 0, 0, 0, 1, 0]
# Slices upwards, rows backwards, columns to the left.
VOLUME = np.random.default_rng(0).integers(0, 511, (6, 12, 10)).astype(np.uint16)


def only(path, modality="mri", **options):
    (series,), _ = read_series(path, modality, Reading(**options))
    return series


def write_dicom(path, pixels, photometric="MONOCHROME2", **elements):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.PatientName = uid.MRImageStorage, "SECRET"
    dataset.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    dataset.update({"SeriesInstanceUID": "1.2.3", "Modality": "MR"} | elements)
    path.parent.mkdir(exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_series(folder, volume=VOLUME, prefix="IM", first=1, **elements):
    """Neither the file names nor the instance numbers follow the positions."""
    numbers = np.random.default_rng(1).permutation(len(volume)) + first
    for height, (number, plane) in enumerate(zip(numbers, volume, strict=True)):
        geometry = {"ImageOrientationPatient": AXIAL, "ImagePositionPatient": [0, 0, 2.5 * height]}
        stated = geometry | {"PixelSpacing": [0.9, 1.1], "InstanceNumber": number} | elements
        write_dicom(folder / f"{prefix}{number}", plane, **stated)
    return folder


def as_nifti(volume, spacing=(2.5, 0.9, 1.1)):
    return nibabel.Nifti1Image(volume.T, np.diag([-spacing[2], -spacing[1], spacing[0], 1]))


def write_spect(path, volume, step, cosines=AXIAL):
    detector = pydicom.Dataset()
    detector.ImageOrientationPatient = cosines
    return write_dicom(
        path,
        np.ascontiguousarray(volume),
        Modality="NM",
        ImageType=["ORIGINAL", "PRIMARY", "RECON TOMO", "EMISSION"],
        PixelSpacing=[4, 4],
        SpacingBetweenSlices=step,
        DetectorInformationSequence=[detector],
    )


def dat_phantom(ratio, glands=0.0, seed=0):
    """A synthetic head of 4 mm voxels, with its striata centred on slice 25.5."""
    grid = np.indices((44, 56, 56)).T * 4.0

    def ball(centre, radii):
        return ((((grid - centre) / radii) ** 2).sum(-1) < 1).T

    volume = 100.0 * ball((90, 110, 110), (80, 90, 72))
    for side in (-1, 1):
        volume[ball((102, 100, 110 + 24 * side), (16, 22, 12))] = 100 * (1 + ratio)
        volume[ball((42, 110, 110 + 52 * side), (12, 16, 10))] += 100 * glands
    return np.random.default_rng(seed).poisson(volume + 2).astype(np.uint16)


@pytest.fixture
def samples(shared_data):
    return shared_data / "formats/images"


def test_one_scan_gives_the_same_pixels_in_every_axis_order(tmp_path):
    expected = only(write_series(tmp_path / "dicom", RescaleSlope=3.774, RescaleIntercept=-20)).load()
    image = as_nifti((VOLUME * 3.774 - 20).astype(np.float32))
    for order, flips in itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)):
        nibabel.save(image.as_reoriented(np.column_stack([order, flips])), tmp_path / "scan.nii.gz")
        np.testing.assert_array_equal(only(tmp_path / "scan.nii.gz").load(), expected)


def test_the_view_is_radiological_and_in_true_proportion(tmp_path):
    volume = np.full((8, 8, 8), 50, np.uint8)
    volume[-1, -1, -1] = 250  # Right, front, top.
    nibabel.save(nibabel.Nifti1Image(volume, np.diag([1.0, 2, 2, 1])), tmp_path / "scan.nii")
    pixels = only(tmp_path / "scan.nii").load()[..., 0]
    assert np.flatnonzero(pixels[0, 100]).tolist() == list(range(56, 168))
    assert pixels[-1, 0, 56] == 250 and pixels[:-1].max() == 50


def test_the_sagittal_sample_matches_dcm2niix(samples):
    ours = only(samples / "dicom_mr_series_sagittal")
    reference = only(samples / "nifti/dicom_mr_series_sagittal_dcm2niix_reference.nii")
    assert (ours.slices, ours.size) == (5, (64, 42))
    np.testing.assert_array_equal(ours.load(), reference.load())
    # A window set by the bright marker at the edge would give a mean of about 1.5.
    assert ours.load().mean() > 10


@pytest.mark.parametrize(
    ("name", "modality", "shape", "size"),
    [
        ("dicom_mr_series_t1_axial", "mri", 20, (384, 274)),
        ("dicom_single/enhanced_mr_sagittal_63frames.dcm", "mri", 86, (86, 63)),
        ("dicom_single/emri_small.dcm", "mri", 10, (64, 64)),
        ("dicom_single/MR2_J2KI.dcm", "t2", 1, (1024, 1024)),
        ("dicom_nm/linesource_tomo_recon.dcm", "dat", 13, (128, 128)),
        ("dicom_nm/linesource_planar.dcm", "dat", 1, (256, 256)),
        ("nifti/fmri_sagittal_4d.nii", "mri", 64, (64, 36)),
    ],
)
def test_samples(samples, name, modality, shape, size):
    series = only(samples / name, modality)
    pixels = series.load()
    assert (series.slices, series.size, pixels.shape) == (shape, size, (shape, 224, 224, 1))
    assert pixels.max() > 200
    assert (series.binding_ratio is not None) == ("tomo" in name)


def test_enhanced_mr_matches_nibabel(samples, tmp_path):
    path = samples / "dicom_single/enhanced_mr_sagittal_63frames.dcm"
    with pytest.warns(UserWarning):
        from nibabel.nicom.dicomwrappers import wrapper_from_file
    wrapper = wrapper_from_file(path)
    image = nibabel.Nifti1Image(wrapper.get_data(), np.diag([-1, -1, 1, 1]) @ wrapper.affine)
    nibabel.save(image, tmp_path / "scan.nii")
    np.testing.assert_array_equal(only(path).load(), only(tmp_path / "scan.nii").load())


@pytest.mark.parametrize("variant", ["RLE", "jp2klossless", "jpeg_ls_lossless", "bigendian", "implicit"])
def test_encodings_decode_alike(variant):
    plain, encoded = (only(PYDICOM_FILES / f"MR_small{end}.dcm", "t1").load() for end in ("", f"_{variant}"))
    np.testing.assert_array_equal(encoded, plain)


def test_lossless_jpeg_and_palettes():
    lossless, plain = (only(PYDICOM_FILES / f"SC_rgb_{end}.dcm", "photo").load() for end in ("jpeg_gdcm", "rle"))
    np.testing.assert_array_equal(lossless, plain)
    assert only(PYDICOM_FILES / "examples_palette.dcm", "photo").load().shape[-1] == 3


def test_signed_lossless_jpeg_and_a_damaged_copy(tmp_path):
    values = VOLUME[0].astype(np.int16) - 200
    plain = write_dicom(tmp_path / "plain.dcm", values, BitsStored=12, HighBit=11)
    stream = imagecodecs.jpeg8_encode(values.view(np.uint16) & 0xFFF, lossless=True, bitspersample=12)
    dataset = pydicom.dcmread(plain)
    dataset.file_meta.TransferSyntaxUID = uid.JPEGLosslessSV1
    for name, frame in (("sound.dcm", stream), ("damaged.dcm", stream[:20] + bytes(20) + stream[40:])):
        dataset.PixelData = encaps.encapsulate([bytes(frame)])
        dataset.save_as(tmp_path / name)
    np.testing.assert_array_equal(only(tmp_path / "sound.dcm", "t1").load(), only(plain, "t1").load())
    with pytest.raises(InputError, match=r"damaged\.dcm"):
        only(tmp_path / "damaged.dcm", "t1").load()


def test_monochrome1_is_inverted(tmp_path):
    inverted = write_series(tmp_path / "a", 510 - VOLUME, photometric="MONOCHROME1")
    np.testing.assert_array_equal(only(inverted).load(), only(write_series(tmp_path / "b")).load())


@pytest.mark.parametrize("difference", [{"SeriesInstanceUID": "1.2.4"}, {"EchoTime": 80}])
def test_two_series_in_one_folder_stay_apart(tmp_path, difference):
    write_series(tmp_path)
    write_series(tmp_path, VOLUME[::-1].copy(), prefix="X", **difference)
    (first, second), left_out = read_series(tmp_path, "mri", Reading())
    np.testing.assert_array_equal(first.load(), second.load()[::-1])
    assert not left_out


def test_a_time_series_gives_its_first_volume(tmp_path):
    write_series(tmp_path / "dicom")
    write_series(tmp_path / "dicom", 510 - VOLUME, prefix="A", first=7)
    nibabel.save(as_nifti(np.stack([VOLUME, 510 - VOLUME])), tmp_path / "scan.nii")
    expected = only(write_series(tmp_path / "first")).load()
    for name in ("dicom", "scan.nii"):
        (series,), (left_out,) = read_series(tmp_path / name, "mri", Reading())
        np.testing.assert_array_equal(series.load(), expected)
        assert "after the first" in left_out.why
        (late,), _ = read_series(tmp_path / name, "pet", Reading())
        np.testing.assert_array_equal(late.load(), only(write_series(tmp_path / "late", 510 - VOLUME), "pet").load())


@pytest.mark.parametrize(
    ("elements", "why"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "survey"),
        ({"SeriesDescription": "SECRET AAHead_Scout"}, "survey"),
        ({"BurnedInAnnotation": "YES"}, "burnt in"),
        ({"Modality": "CT"}, "CT"),
        ({"ImageType": ["DERIVED", "PRIMARY", "RECON TOMO", "TRANSMISSION"]}, "transmission"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "P", "ND"]}, "phase"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "I_FFE", "I", "FFE"]}, "imaginary"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "TOMO"]}, "projections"),
    ],
)
def test_unusable_series_are_left_out_without_header_text(tmp_path, elements, why):
    series, (left_out,) = read_series(write_series(tmp_path, **elements), "dat", Reading())
    assert not series and why in left_out.why and "SECRET" not in left_out.why


def test_a_missing_slice_is_not_bridged(tmp_path):
    files = sorted(write_series(tmp_path).iterdir(), key=lambda file: pydicom.dcmread(file).ImagePositionPatient[2])
    files[3].unlink()
    series, (left_out,) = read_series(tmp_path, "mri", Reading())
    assert not series and "missing" in left_out.why


def test_no_orientation_is_invented(tmp_path):
    volume = np.random.default_rng(0).integers(0, 256, (3, 224, 224), np.uint8)
    write_dicom(tmp_path / "scan.dcm", volume, SpacingBetweenSlices=-2)
    nibabel.save(nibabel.Nifti1Image(volume.T, None), tmp_path / "scan.nii")
    for name in ("scan.dcm", "scan.nii"):
        np.testing.assert_array_equal(only(tmp_path / name).load()[..., 0], volume)


def test_spect_is_the_same_whichever_way_it_is_stacked(tmp_path):
    volume = dat_phantom(3)
    nibabel.save(as_nifti(volume, (4, 4, 4)), tmp_path / "scan.nii")
    expected = only(tmp_path / "scan.nii", "dat")
    for path in (
        write_spect(tmp_path / "up.dcm", volume, 4),
        write_spect(tmp_path / "down.dcm", volume[::-1], -4),
        write_spect(tmp_path / "mirrored.dcm", volume[::-1, :, ::-1], 4, [-1, 0, 0, 0, 1, 0]),
    ):
        series = only(path, "dat")
        np.testing.assert_array_equal(series.load(), expected.load())
        assert series.binding_ratio() == pytest.approx(expected.binding_ratio())


@pytest.mark.parametrize(("ratio", "glands"), [(4, 0), (2, 0), (0.8, 5)])
def test_the_slab_and_ratio_are_the_planted_ones(tmp_path, ratio, glands):
    volume = dat_phantom(ratio, glands)
    series = only(write_spect(tmp_path / "whole.dcm", volume, 4), "dat")
    planted = only(write_spect(tmp_path / "slab.dcm", volume[24:28], 4), "dat")
    np.testing.assert_array_equal(series.load(), planted.load())
    assert series.binding_ratio() == pytest.approx(ratio, rel=0.15)


def test_nan_is_background(tmp_path):
    masked = np.where(VOLUME < 50, np.nan, VOLUME)
    nibabel.save(as_nifti(masked), tmp_path / "nan.nii")
    nibabel.save(as_nifti(np.nan_to_num(masked, nan=np.nanmin(masked))), tmp_path / "low.nii")
    np.testing.assert_array_equal(only(tmp_path / "nan.nii").load(), only(tmp_path / "low.nii").load())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("share", [0, 0.02, 0.05, 0.5, 0.97])
@pytest.mark.parametrize("name", ["MR_small.dcm", "MR_small_jpeg_ls_lossless.dcm", "scan.nii", "scan.nii.gz"])
def test_a_truncated_volume_is_named(tmp_path, name, share):
    path = tmp_path / name
    if name.endswith(".dcm"):
        shutil.copy(PYDICOM_FILES / name, path)
    else:
        nibabel.save(as_nifti(np.stack([VOLUME] * 2)), path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=name):
        only(path, "t1").load()


def test_huge_volumes_are_refused_from_their_headers(tmp_path):
    write_dicom(tmp_path / "huge.dcm", VOLUME, Rows=8000, Columns=8000, NumberOfFrames=1000)
    header = nibabel.Nifti1Header()
    header.set_data_shape((3000, 3000, 3000))
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(4))
    for name in ("huge.dcm", "huge.nii"):
        with pytest.raises(InputError, match=f"{name}.*limits"):
            read_series(tmp_path / name, "mri", Reading())


def test_a_dicom_cohort_goes_through_every_command_and_leaves_no_header_behind(scan_options, tmp_path):
    def write_cohort(name, people, first):
        for at in range(people):
            place, rng = (
                tmp_path / name / ("pd" if at % 2 else "control") / f"s{first + at}",
                np.random.default_rng(first + at),
            )
            place.mkdir(parents=True)
            volume = rng.integers(0, 511, (3, 12, 10)).astype(np.uint16)
            write_series(place / "mri", volume, SeriesDescription="SECRET t1", PatientID="SECRET")
            write_spect(
                place / "dat" / "spect.dcm", dat_phantom((1 if at % 2 else 4) + rng.random(), seed=first + at), 4
            )
        return tmp_path / name

    old, new, out = write_cohort("old", 8, 0), write_cohort("new", 4, 100), tmp_path / "out"
    options = {**scan_options, "dat_slab": 4.0}
    model = latentjax.train(old, out / "model", **options)
    results = (
        latentjax.cross_validate(old, out / "cv", folds=2, repeats=1, **options),
        latentjax.evaluate(model, new, out / "test"),
    )
    for result in results:
        assert result.metrics["baselines"]["binding_ratio"]["figures"]["auc"]["value"] == 1

    for name in ("dicom", "turned", "reversed"):
        (tmp_path / "forms" / name / "mri").mkdir(parents=True)
    write_series(tmp_path / "forms/dicom/mri")
    for name, axes in (("turned", [[1, 1], [2, -1], [0, 1]]), ("reversed", [[0, 1], [1, 1], [2, -1]])):
        nibabel.save(as_nifti(VOLUME).as_reoriented(np.array(axes)), tmp_path / "forms" / name / "mri/scan.nii")
    table = latentjax.predict(model, tmp_path / "forms", out / "predictions.csv", page=out / "subjects.html")
    assert (len(table), len(table.drop(columns="subject").drop_duplicates())) == (3, 1)

    for file in (*out.rglob("*"), *cache_folder().glob("[fb]*/*/*/*")):
        assert file.is_dir() or b"SECRET" not in file.read_bytes(), file


def test_jumbled_instance_numbers_do_not_patch_a_volume_together(tmp_path):
    expected = only(write_series(tmp_path / "first")).load()
    for name, told in (("told", True), ("untold", False)):
        numbers = iter(np.random.default_rng(3).permutation(12) + 1)
        for (time, volume), height in itertools.product(enumerate([VOLUME, 510 - VOLUME], 1), range(6)):
            geometry = {"ImageOrientationPatient": AXIAL, "ImagePositionPatient": [0, 0, 2.5 * height]}
            order = {"InstanceNumber": (number := next(numbers))} | (
                {"TemporalPositionIdentifier": time} if told else {}
            )
            write_dicom(tmp_path / name / f"IM{number}", volume[height], PixelSpacing=[0.9, 1.1], **geometry, **order)
    np.testing.assert_array_equal(only(tmp_path / "told").load(), expected)
    series, (left_out,) = read_series(tmp_path / "untold", "mri", Reading())
    assert not series and "cannot be sorted" in left_out.why


def edit_files(folder, change):
    for path in sorted(folder.iterdir()):
        change(dataset := pydicom.dcmread(path), round(dataset.ImagePositionPatient[2] / 2.5))
        dataset.save_as(path, enforce_file_format=dataset.preamble is not None)


def without_preamble(dataset, height):
    dataset.preamble, dataset.file_meta = None, pydicom.dataset.FileMetaDataset()


def own_series(dataset, height):
    dataset.SeriesInstanceUID = f"1.2.3.{height}"


def partly_signed(dataset, height):
    """The same values, from files of which some store them below zero."""
    shift = 600 * (height % 2)
    dataset.set_pixel_data((VOLUME[height].astype(int) - shift).astype("i2" if shift else "u2"), "MONOCHROME2", 16)
    dataset.RescaleSlope, dataset.RescaleIntercept = 1, shift


def mapped(dataset, height):
    dataset.set_pixel_data(VOLUME[height] * np.uint16(2 ** (height % 3)), "MONOCHROME2", 16)
    dataset.RealWorldValueMappingSequence = [mapping := pydicom.Dataset()]
    mapping.RealWorldValueSlope, mapping.RealWorldValueIntercept = 0.5 ** (height % 3), 0.0


@pytest.mark.parametrize("change", [without_preamble, own_series, partly_signed, mapped])
def test_sound_series_in_odd_forms_give_the_same_pixels(tmp_path, change):
    edit_files(write_series(tmp_path / "odd"), change)
    np.testing.assert_array_equal(only(tmp_path / "odd").load(), only(write_series(tmp_path / "plain")).load())


def test_signed_files_after_an_unsigned_one_keep_their_sign(tmp_path):
    values = VOLUME.astype(np.int16) - 300 * (np.arange(6) > 0)[:, None, None].astype(np.int16)
    edit_files(
        write_series(tmp_path / "mixed", values), lambda one, height: height or setattr(one, "PixelRepresentation", 0)
    )
    np.testing.assert_array_equal(
        only(tmp_path / "mixed").load(), only(write_series(tmp_path / "plain", values)).load()
    )


def test_pairs_mgh_and_an_unknown_time_unit(tmp_path):
    nibabel.save(image := as_nifti(VOLUME.astype(np.int16)), tmp_path / "plain.nii")
    nibabel.save(nibabel.Nifti1Pair(image.dataobj, image.affine), tmp_path / "pair.img")
    nibabel.save(nibabel.MGHImage(image.dataobj, image.affine), tmp_path / "scan.mgz")
    image.header["xyzt_units"] = 2 + 56
    nibabel.save(image, tmp_path / "unit.nii")
    for name in ("pair.hdr", "pair.img", "scan.mgz", "unit.nii"):
        np.testing.assert_array_equal(only(tmp_path / name).load(), only(tmp_path / "plain.nii").load())


def test_spect_in_one_file_a_slice_or_with_padding(tmp_path):
    volume = dat_phantom(3).astype(np.int16)
    volume[:, :4] = 0
    expected = only(write_spect(tmp_path / "whole.dcm", volume, 4), "dat").load()
    for number, plane in enumerate(volume, start=1):
        dataset = pydicom.dcmread(path := write_spect(tmp_path / "slices" / f"{-number % 7}{number}.dcm", plane, 4))
        dataset.InstanceNumber = number
        dataset.save_as(path)
    volume[:, :4] = -32768
    dataset = pydicom.dcmread(write_spect(tmp_path / "padded.dcm", volume, 4))
    dataset.add_new("PixelPaddingValue", "US", 32768)
    dataset.save_as(tmp_path / "padded.dcm")
    for name in ("slices", "padded.dcm"):
        np.testing.assert_array_equal(only(tmp_path / name, "dat").load(), expected)


HEAD = dat_phantom(3)
NO_SCANS = {
    "empty": np.zeros_like(HEAD),
    "mask": np.digitize(HEAD, [30, 250]).astype(np.uint8),
    "phase": np.random.default_rng(0).uniform(-np.pi, np.pi, HEAD.shape).astype(np.float32),
    "CT": np.where(HEAD > 30, 40, -1000).astype(np.int16),
    "mosaic": np.stack([HEAD[14:30].reshape(4, 4, 56, 56).swapaxes(1, 2).reshape(224, 224)] * 3),
}


@pytest.mark.parametrize("why", NO_SCANS)
def test_values_give_away_what_headers_do_not(tmp_path, why):
    write_series(
        tmp_path / "dicom",
        NO_SCANS[why].astype(np.int16) if why != "phase" else (NO_SCANS[why] * 1303).astype(np.int16),
    )
    nibabel.save(as_nifti(NO_SCANS[why]), tmp_path / "scan.nii.gz")
    for name in ("dicom", "scan.nii.gz"):
        series, (left_out,) = read_series(tmp_path / name, "pet", Reading())
        assert not series and why in left_out.why


@pytest.mark.parametrize("code", range(2, 9))
def test_a_png_is_turned_as_its_exif_says(tmp_path, code):
    image, exif = Image.fromarray(VOLUME[0].astype(np.uint8)), Image.Exif()
    exif[274] = code
    image.save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "turned.png")))).save(
        tmp_path / "plain.png"
    )
    np.testing.assert_array_equal(*(only(tmp_path / f"{name}.png", "photo").load() for name in ("turned", "plain")))


def tracer(name):
    item = pydicom.Dataset()
    item.Radiopharmaceutical = name
    return {"Modality": "PT", "RadiopharmaceuticalInformationSequence": [item]}


@pytest.mark.parametrize(
    ("modality", "first", "second", "kinds"),
    [
        ("mri", {"EchoTime": 10}, {"EchoTime": 90}, ("echo 1", "echo 2")),
        ("mri", {}, {"ContrastBolusAgent": "Gadovist"}, ("plain", "contrast")),
        ("pet", tracer("Fluorodeoxyglucose"), tracer("18F-AV45"), ("fdg", "av45")),
    ],
)
def test_a_modality_holds_one_kind_of_image(tmp_path, modality, first, second, kinds):
    for subject, (at, elements) in itertools.product("ab", enumerate((first, second))):
        (tmp_path / subject).mkdir(exist_ok=True)
        write_series(
            tmp_path / subject / modality,
            prefix=f"IM{at}_",
            SeriesDescription="scan",
            SeriesNumber=at + 1,
            SeriesInstanceUID=f"1.2.{at}",
            **elements,
        )
    names = []
    for kind in kinds:
        cohort = read_cohort(tmp_path, Reading(kinds=(f"{modality}:{kind}",)))
        names += {one.name for case in cohort.cases for one in case.scans[modality]}
    assert len(set(names)) == 2 and kinds[1] in names[1]
    if modality == "pet":
        with pytest.raises(InputError, match="several kinds of image: fdg in 2, av45 in 2"):
            read_cohort(tmp_path, Reading())
        return
    learnt = read_cohort(tmp_path, Reading())
    assert f"mri:{kinds[0]}" in learnt.kinds and [one.name for one in learnt.cases[0].scans["mri"]] == names[:1]
    assert len(read_cohort(tmp_path, Reading(kinds=("any",))).cases[0].scans["mri"]) == 2


def test_a_model_refers_another_kind_and_a_damaged_scan_and_answers_the_rest(scan_options, tmp_path):
    for at in range(12):
        (place := tmp_path / ("old" if at < 8 else "new") / ("control", "pd")[at % 2] / f"s{at}").mkdir(parents=True)
        volume = np.random.default_rng(at).integers(0, 511, (3, 12, 10)).astype(np.uint16)
        write_series(place / "mri", volume, SeriesDescription="T2 FLAIR" if at == 8 else "MPRAGE")
    latentjax.train(tmp_path / "old", tmp_path / "model", **scan_options)
    model = latentjax.load_model(tmp_path / "model", weights=scan_options["weights"])
    for name, size in (("pd/s9", -20), ("control/s10", 200)):
        (path := tmp_path / "new" / name / "mri/IM1").write_bytes(path.read_bytes()[:size])
    table = latentjax.predict(model, tmp_path / "new", page=tmp_path / "page.html").set_index("subject")
    assert table["predicted"].notna().to_dict() == {"s8": False, "s9": False, "s10": False, "s11": True}
    assert (
        "its mri is flair" in table["refer_reason"]["s8"] and table["refer_reason"][1:3].str.contains("damaged").all()
    )
    with pytest.raises(InputError, match="cannot be read"):
        latentjax.evaluate(model, tmp_path / "new")
