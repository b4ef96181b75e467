use super::{Error, MAGIC, vint};

const VERSION: u8 = 6;
const MAX_LEN: usize = 1 << 20;

/// The bytes by which a reader that starts inside a file finds the next record.
pub type Marker = [u8; 16];

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Layout {
    Plain,
    /// Each value is compressed by itself, with the codec of this class name.
    Records(String),
    /// Keys and values are compressed in blocks, with the codec of this class name.
    Blocks(String),
}

/// What files must share for their records to go into one file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Schema {
    pub key_class: String,
    pub value_class: String,
    pub layout: Layout,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub schema: Schema,
    pub metadata: Vec<(Vec<u8>, Vec<u8>)>,
    pub marker: Marker,
}

impl Header {
    /// The header at the start of `file` and its length, or `None` while more bytes are needed.
    pub fn parse(file: &[u8]) -> Result<Option<(Header, usize)>, Error> {
        let allowed = &file[..file.len().min(MAX_LEN)];
        let mut fields = Fields(allowed);
        let parsed = fields.header();
        let len = allowed.len() - fields.0.len();
        let corrupt = |fault| Err(Error::Corrupt { at: len as u64, fault });
        match parsed {
            Ok(header) => Ok(Some((header, len))),
            Err(Stop::Short) if file.len() < MAX_LEN => Ok(None),
            Err(Stop::Short) => corrupt("a header of more than 1 MiB"),
            Err(Stop::Corrupt(fault)) => corrupt(fault),
            Err(Stop::Foreign(error)) => Err(error),
        }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        fn text(bytes: &[u8], out: &mut Vec<u8>) {
            vint::write(bytes.len() as i64, out);
            out.extend_from_slice(bytes);
        }
        out.extend_from_slice(MAGIC);
        out.push(VERSION);
        text(self.schema.key_class.as_bytes(), out);
        text(self.schema.value_class.as_bytes(), out);
        match &self.schema.layout {
            Layout::Plain => out.extend([0, 0]),
            layout @ (Layout::Records(codec) | Layout::Blocks(codec)) => {
                out.extend([1, u8::from(matches!(layout, Layout::Blocks(_)))]);
                text(codec.as_bytes(), out);
            }
        }
        out.extend((self.metadata.len() as u32).to_be_bytes());
        for (name, value) in &self.metadata {
            text(name, out);
            text(value, out);
        }
        out.extend(self.marker);
    }
}

enum Stop {
    Short,
    Corrupt(&'static str),
    Foreign(Error),
}

struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn header(&mut self) -> Result<Header, Stop> {
        if self.array::<3>()? != MAGIC {
            return Err(Stop::Foreign(Error::Magic));
        }
        let [version] = self.array()?;
        if version != VERSION {
            return Err(Stop::Foreign(Error::Version(version)));
        }
        let (key_class, value_class) = (self.class()?, self.class()?);
        let layout = match self.array()? {
            [0, 0] => Layout::Plain,
            [1, 0] => Layout::Records(self.class()?),
            [1, 1] => Layout::Blocks(self.class()?),
            _ => return Err(Stop::Corrupt("impossible compression flags")),
        };
        let pairs = i32::from_be_bytes(self.array()?);
        if pairs < 0 {
            return Err(Stop::Corrupt("a negative count of metadata"));
        }
        let metadata = (0..pairs).map(|_| Ok((self.text()?, self.text()?))).collect::<Result<_, _>>()?;
        Ok(Header { schema: Schema { key_class, value_class, layout }, metadata, marker: self.array()? })
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Stop> {
        let (array, rest) = self.0.split_first_chunk().ok_or(Stop::Short)?;
        self.0 = rest;
        Ok(*array)
    }

    fn text(&mut self) -> Result<Vec<u8>, Stop> {
        let len = vint::read(&mut self.0).ok_or(Stop::Short)?;
        let len = usize::try_from(len).map_err(|_| Stop::Corrupt("a negative length"))?;
        Ok(self.0.split_off(..len).ok_or(Stop::Short)?.to_vec())
    }

    fn class(&mut self) -> Result<String, Stop> {
        String::from_utf8(self.text()?).map_err(|_| Stop::Corrupt("a class name that is not UTF-8"))
    }
}
