//! Recovers what a process was started with, after it has written a title over that. Only reads.

use std::{
    ffi::OsString,
    fs::File,
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::Path,
};

use elf::{ElfStream, abi::ET_DYN, endian::AnyEndian};
use procfs::process::{MMPermissions, MMapPath, MemoryMaps, Process};

use super::environment::{Environment, split};

const WORD: u64 = 8;
const MAX_ENTRIES: u64 = 10_000;
/// Linux takes no longer argument or variable.
const MAX_ENTRY_BYTES: usize = 128 << 10;
const MAX_STATIC_BYTES: u64 = 16 << 20;

pub(super) struct Memory {
    process: Process,
    bytes: File,
    maps: MemoryMaps,
}

impl Memory {
    pub fn of(process: u32) -> Option<Self> {
        let process = Process::new(process.cast_signed()).ok()?;
        Some(Self { bytes: process.mem().ok()?, maps: process.maps().ok()?, process })
    }

    fn read(&self, place: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length.try_into().ok()?];
        self.bytes.read_exact_at(&mut bytes, place).ok().map(|()| bytes)
    }

    fn words(&self, place: u64, count: u64) -> Option<Vec<u64>> {
        let bytes = self.read(place, count * WORD)?;
        Some(bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect())
    }

    fn word(&self, place: u64) -> Option<u64> {
        self.words(place, 1)?.pop()
    }

    /// A program that sets its title first moves the variables, and points the C library's `environ` at them.
    pub fn environment(&self) -> Option<Environment> {
        let list = self.word(self.address_of_environ()?)?;
        let (mut environment, mut text) = (Vec::new(), vec![0; MAX_ENTRY_BYTES]);
        for index in 0..MAX_ENTRIES {
            let entry = self.word(list.checked_add(index * WORD)?)?;
            if entry == 0 {
                return Some(environment);
            }
            let length = self.bytes.read_at(&mut text, entry).ok()?;
            environment.push(split(text[..length].split(|&byte| byte == 0).next()?)?);
        }
        None
    }

    /// The program's own definition comes before the library's, as it does for the dynamic linker.
    fn address_of_environ(&self) -> Option<u64> {
        let program = self.process.exe().ok()?;
        let start_of = |is_it: &dyn Fn(&Path) -> bool| {
            self.maps.iter().find_map(|map| match &map.pathname {
                MMapPath::Path(path) if map.offset == 0 && is_it(path) => {
                    Some((path, map.address.0))
                }
                _ => None,
            })
        };
        let is_library = |path: &Path| is_named(path, &["libc.so", "libc-2", "ld-musl"]);
        let files = [start_of(&|path| path == program), start_of(&is_library)];
        files.into_iter().flatten().find_map(|(path, start)| {
            let mut file = ElfStream::<AnyEndian, _>::open_stream(File::open(path).ok()?).ok()?;
            let base = if file.ehdr.e_type == ET_DYN { start } else { 0 };
            let (symbols, names) = file.dynamic_symbol_table().ok()??;
            let mut defined = symbols.iter().filter(|symbol| !symbol.is_undefined());
            let is_it = |name| matches!(name, "environ" | "__environ");
            let symbol =
                defined.find(|symbol| names.get(symbol.st_name as usize).is_ok_and(is_it))?;
            base.checked_add(symbol.st_value)
        })
    }

    /// CPython keeps its arguments for `Py_GetArgcArgv`, as a count and a list of wide strings. The
    /// list is known by its lengths, which the pointers on the stack still tell.
    pub fn python_arguments(&self) -> Option<Vec<OsString>> {
        let stat = self.process.stat().ok()?;
        let count = self.word(stat.startstack).filter(|count| (1..MAX_ENTRIES).contains(count))?;
        let mut starts = self.words(stat.startstack + WORD, count)?;
        starts.push(stat.arg_end?);
        let length = |pair: &[u64]| pair[1].checked_sub(pair[0])?.checked_sub(1);
        let lengths: Vec<_> = starts.windows(2).map(length).collect::<Option<_>>()?;
        let read_list = |list| {
            let places = self.words(list, count)?.into_iter().zip(&lengths);
            places
                .map(|(place, &length)| self.wide_string(place, length.try_into().ok()?))
                .collect()
        };
        let is_python = |path: &MMapPath| matches!(path, MMapPath::Path(it) if is_named(it, &["python", "libpython"]));
        // Variables that start as zero lie in the nameless part after a file's own.
        let statics = self.maps.iter().zip(self.maps.iter().skip(1)).filter(|(before, map)| {
            let follows = map.pathname == MMapPath::Anonymous && is_python(&before.pathname);
            map.perms.contains(MMPermissions::WRITE) && (follows || is_python(&map.pathname))
        });
        statics.map(|(_, map)| map.address).find_map(|(start, end)| {
            let words = self.words(start, (end - start).min(MAX_STATIC_BYTES) / WORD)?;
            words.windows(2).filter(|pair| pair[0] == count).find_map(|pair| read_list(pair[1]))
        })
    }

    /// Absent unless it has this many bytes in UTF-8.
    fn wide_string(&self, place: u64, length: usize) -> Option<OsString> {
        let mut bytes = vec![0; (length.min(MAX_ENTRY_BYTES) + 1) * 4];
        self.bytes.read_at(&mut bytes, place).ok()?;
        let letters = bytes.as_chunks().0.iter().map(|&letter| u32::from_ne_bytes(letter));
        let text: String =
            letters.take_while(|&it| it != 0).map(char::from_u32).collect::<Option<_>>()?;
        (text.len() == length).then(|| text.into())
    }
}

fn is_named(path: &Path, starts: &[&str]) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    starts.iter().any(|start| name.starts_with(start.as_bytes()))
}
