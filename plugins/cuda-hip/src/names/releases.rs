//! Recognises NVIDIA's static runtime in a file without symbols.
//!
//! Nearly all of the runtime is one section, which a linker copies whole. It changes addresses inside the functions,
//! but not where each function starts. So a release is known by a hash of those distances, and a public function by its
//! place among them. `scripts/static_runtimes.py` makes the table from the toolkits' own `libcudart_static.a`.

/// A column for each release. The first rows describe it, and each other has a function's place, or `-`.
const TABLE: &str = include_str!("releases.txt");
const HEADING_ROWS: usize = 4;

struct Release {
    column: usize,
    functions: usize,
    /// From the start of the first function to that of the last.
    span: u64,
    /// CRC-32, of the functions' offsets as 64-bit words.
    hash: u32,
}

fn releases() -> Vec<Release> {
    let row = |name: &str| {
        let words = TABLE.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
        words.split_whitespace()
    };
    let mut releases = Vec::new();
    for (column, ((functions, span), hash)) in
        row("functions ").zip(row("span ")).zip(row("hash ")).enumerate()
    {
        if let (Ok(functions), Ok(span), Ok(hash)) = (functions.parse(), span.parse(), hash.parse()) {
            releases.push(Release { column, functions, span, hash });
        }
    }
    releases
}

impl Release {
    fn has(&self, starts: &[u64]) -> bool {
        if starts[self.functions - 1] - starts[0] != self.span {
            return false;
        }
        let offsets: Vec<u8> = starts.iter().flat_map(|start| (start - starts[0]).to_le_bytes()).collect();
        crc32fast::hash(&offsets) == self.hash
    }

    fn public_functions(&self, starts: &[u64]) -> impl Iterator<Item = (&'static str, u64)> {
        TABLE.lines().skip(HEADING_ROWS).filter_map(|line| {
            let mut words = line.split(' ');
            let name = words.next()?;
            let place: usize = words.nth(self.column)?.parse().ok()?;
            Some((name, *starts.get(place)?))
        })
    }
}

/// Returns the names and addresses of the runtime's public functions in a file. `starts` are the addresses of all its
/// functions, in order.
pub fn recognize(starts: &[u64]) -> Vec<(&'static str, u64)> {
    let mut functions = Vec::new();
    for release in releases() {
        for copy in starts.windows(release.functions).filter(|starts| release.has(starts)) {
            functions.extend(release.public_functions(copy));
        }
    }
    functions
}
